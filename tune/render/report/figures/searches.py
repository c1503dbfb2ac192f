"""What searches saw: their points' validation scores in turn, and their Pareto fronts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tune.analysis.sweep_results import SweepResults
from tune.records.wording import printable
from tune.render.report.figures.style import Drawing, panels, wrapped
from tune.search.history import History

MOST_SEARCHES = 12
POINTS: dict[str, Any] = {
    "linestyle": "",
    "marker": "o",
    "markersize": 4,
    "color": "0.45",
    "markerfacecolor": "white",
}
CHOSEN: dict[str, Any] = {"linestyle": "", "marker": "*", "markersize": 12, "color": "#d55e00"}


def draw(sweep: SweepResults) -> Iterator[Drawing]:
    scored = {sweep.cells[n].name: history for n, history in sweep.histories.items() if history.front}
    if scored:
        figure, grid, left_out = _grid(scored)
        for axes, history in grid:
            _history(axes, history)
        caption = (
            "Each point's validation score, in the order proposed. The line is the best so far, the star the "
            "point reported, and a cross on the axis a point that ended without a score."
        )
        yield Drawing("search-history", "Search history", caption + left_out, figure)
    if several := {name: history for name, history in scored.items() if len(history.search.maximize) > 1}:
        figure, grid, left_out = _grid(several)
        for axes, history in grid:
            _front(axes, history)
        caption = (
            "The first two objectives. Filled squares are the Pareto front; the star is the point reported."
        )
        yield Drawing("pareto-front", "Pareto fronts", caption + left_out, figure)


def _grid(searches: dict[str, History]) -> tuple[Figure, list[tuple[Axes, History]], str]:
    names = list(searches)[:MOST_SEARCHES]
    columns = min(len(names), 2 if len(names) < 5 else 3)
    figure, grid = panels(-(-len(names) // columns), columns, 2.3)
    for axes, name in zip(grid, names, strict=False):
        axes.set_title(wrapped(name, 100 // columns), fontsize=8)
    for axes in grid[len(names) :]:
        axes.set_axis_off()
    left_out = (
        f" Of {len(searches):,} searches, the first {len(names)}." if len(searches) > len(names) else ""
    )
    return figure, list(zip(grid, map(searches.__getitem__, names), strict=False)), left_out


def _history(axes: Axes, history: History) -> None:
    name, sign = next(iter(history.objectives.items()))
    scores = np.array([history.figures(point)[0] if point.score else np.nan for point in history.points])
    axes.plot(sign * np.fmax.accumulate(sign * scores), drawstyle="steps-post", color="black", lw=1)
    axes.plot(scores, **POINTS)
    if history.chosen is not None:
        axes.plot(history.chosen, scores[history.chosen], **CHOSEN)
    lost = [n for n, point in enumerate(history.points) if not point.score and point.status != "pending"]
    if lost:
        axes.plot(lost, [0] * len(lost), "kx", transform=axes.get_xaxis_transform(), clip_on=False)
    axes.set(xlabel="Point", ylabel=printable(name))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _front(axes: Axes, history: History) -> None:
    scores = np.array([history.figures(point)[1::-1] or (np.nan, np.nan) for point in history.points])
    axes.plot(*scores.T, **POINTS)
    axes.plot(*np.array(sorted(scores[history.front].tolist())).T, "ks", markersize=4.5)
    if history.chosen is not None:
        axes.plot(*scores[history.chosen], **CHOSEN)
    first, second, *_ = map(printable, history.objectives)
    axes.set(xlabel=second, ylabel=first)

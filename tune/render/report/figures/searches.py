"""What searches saw: their points' validation scores in turn, their Pareto fronts, and which keys matter."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tune.analysis.sweep_results import SweepResults
from tune.records.wording import count
from tune.render.report.figures.lettering import FittedFigure
from tune.render.report.figures.style import ReportFigure, add_titles, by_protocol, left_out, panels
from tune.render.report.figures.ticks import SpacedLocator, set_even_ticks
from tune.search.history import History

MOST_SEARCHES, MOST_KEYS = 12, 12
ENOUGH_FOR_A_KEY = 10
"""Points: a rule of thumb for when importances are worth reading."""
POINTS: dict[str, Any] = {
    "linestyle": "",
    "marker": "o",
    "markersize": 4,
    "color": "0.45",
    "markerfacecolor": "white",
}
PATHS: dict[str, Any] = POINTS | {"linestyle": "-", "linewidth": 0.7}
UNSCORED = ("failed", "diverged", "unscored")
CHOSEN: dict[str, Any] = {"linestyle": "", "marker": "*", "markersize": 12, "color": "#d55e00"}


def draw(sweep: SweepResults) -> Iterator[ReportFigure]:
    mentions = {cell.number: mention for cells, _, mention in by_protocol(sweep) for cell in cells}
    every = {sweep.search_name(n) + mentions[n]: history for n, history in sweep.searches.items()}
    scored = {
        name: history for name, history in every.items() if any(point.scores[0] for point in history.points)
    }
    omitted = left_out((name for name in every if name not in scored), "with no scored point")
    keyed = {name: history for name, history in scored.items() if len(history.search.space) > 1}
    one_key = left_out((name for name in scored if name not in keyed), "with one searched key")
    importance = list(_importances(keyed, one_key + omitted)) if keyed else []
    flat = " Too few points differ in score to tell the keys' importance." if keyed and not importance else ""
    if whole := {name: history for name, history in scored.items() if not history.search.rungs}:
        figure, grid, limit = _grid(whole)
        for axes, history in grid:
            _history(figure, axes, history)
        caption = (
            "Each point's validation score, in the order proposed. The line is the best so far, the star the "
            "point reported, and a cross on the axis a point that ended without a score."
        )
        yield ReportFigure("search-history", "Search history", caption + flat + limit + omitted, figure)
    if halved := {name: history for name, history in scored.items() if history.search.rungs}:
        figure, grid, limit = _grid(halved)
        for axes, history in grid:
            _rungs(figure, axes, history)
        caption = (
            "Each point's validation score on the rungs that it reached. Only scores on one rung compete. "
            "The star is the point reported, and a cross on the axis a point that ended without a score."
        )
        yield ReportFigure("search-rungs", "Successive halving", caption + flat + limit + omitted, figure)
    fronts = {name: history for name, history in scored.items() if history.front}
    if several := {name: history for name, history in fronts.items() if len(history.search.maximize) > 1}:
        figure, grid, limit = _grid(several)
        for axes, history in grid:
            _front(figure, axes, history)
        caption = (
            "The first two objectives. Filled squares are the Pareto front; the star is the point reported."
        )
        if halved.keys() & several.keys():
            caption += " With halving, it shows the last rung."
        limit += left_out((name for name in fronts if name not in several), "with one objective")
        limit += left_out((name for name in scored if name not in fronts), "with no score on the last rung")
        yield ReportFigure("pareto-front", "Pareto fronts", caption + limit + omitted, figure)
    yield from importance


def _grid(searches: dict[str, History]) -> tuple[FittedFigure, list[tuple[Axes, History]], str]:
    names = list(searches)[:MOST_SEARCHES]
    columns = min(len(names), 2 if len(names) < 5 else 3)
    figure, grid = panels(-(-len(names) // columns), columns, 2.2)
    add_titles(figure, grid, names, columns, 6.4 / columns)
    return figure, list(zip(grid, map(searches.__getitem__, names), strict=False)), _limit(searches)


def _limit(searches: dict[str, History]) -> str:
    if len(searches) <= MOST_SEARCHES:
        return ""
    return f" Of {len(searches):,} searches, the first {MOST_SEARCHES}."


def _importances(searches: dict[str, History], omitted: str) -> Iterator[ReportFigure]:
    from tune.search.importance import importances  # loads Optuna

    by_search = {name: importances(searches[name]) for name in list(searches)[:MOST_SEARCHES]}
    shares = {name: by_key for name, by_key in by_search.items() if by_key}
    if not shares:
        return
    omitted += left_out((n for n in by_search if n not in shares), "with too few points that differ in score")
    columns, keys = min(len(shares), 2), min(MOST_KEYS, max(map(len, shares.values())))
    figure, grid = panels(-(-len(shares) // columns), columns, 0.8 + 0.22 * keys)
    titles, few = [], False
    for axes, (name, by_key) in zip(grid, shares.items(), strict=False):
        scored = sum(bool(point.scores[0]) for point in searches[name].points)
        weak = scored < ENOUGH_FOR_A_KEY * len(by_key)
        few |= weak
        titles.append(f"{count(scored, 'point')}{', too few' if weak else ''}: {name}")
        shown = list(by_key)[:MOST_KEYS]
        omitted += left_out(list(by_key)[MOST_KEYS:], f"as the least important in “{name}”")
        colour = "white" if weak else "#0072b2"
        bars = axes.barh(range(len(shown)), [by_key[key] for key in shown], 0.7, color=colour, ec="#0072b2")
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7.5)
        axes.set_yticks(range(len(shown)), [figure.fit(key, 3.4 / columns, 8, 1) for key in shown], size=8)
        axes.set_xticks([0, 0.5, 1])
        objective = figure.fit(f"Importance for {next(iter(searches[name].objectives))}", 3.4 / columns, 9, 2)
        axes.set(xlabel=objective, xlim=(0, 1.25), ylim=(keys - 0.4, -0.6))
    add_titles(figure, grid, titles, columns, 6.4 / columns)
    caption = (
        "Each key's share in what sets a search's best points apart from all that it tried, by Optuna's "
        "PED-ANOVA on the first objective."
    )
    if any(searches[name].search.rungs for name in shares):
        caption += " With halving it is that on the first rung, where every point ran."
    if few:
        caption += (
            " Hollow bars rest on too few points to mean much: that takes about "
            f"{ENOUGH_FOR_A_KEY} for each key."
        )
    yield ReportFigure(
        "key-importance", "Importance of the keys", caption + _limit(searches) + omitted, figure
    )


def _history(figure: FittedFigure, axes: Axes, history: History) -> None:
    name, sign = next(iter(history.objectives.items()))
    scores = np.array(
        [history.objective_values(point)[0] if point.score else np.nan for point in history.points]
    )
    axes.plot(sign * np.fmax.accumulate(sign * scores), drawstyle="steps-post", color="black", lw=1)
    axes.plot(scores, **POINTS)
    if history.chosen is not None:
        axes.plot(history.chosen, scores[history.chosen], **CHOSEN)
    lost = [n for n, point in enumerate(history.points) if point.status in UNSCORED]
    if lost:
        axes.plot(lost, [0] * len(lost), "kx", transform=axes.get_xaxis_transform(), clip_on=False)
    axes.set(xlabel="Point", ylabel=figure.fit(name, 1.4, lines=2))
    axes.xaxis.set_major_locator(SpacedLocator(integer=True))


def _rungs(figure: FittedFigure, axes: Axes, history: History) -> None:
    rungs = history.search.rungs
    for point in history.points:
        scores = [(history.objective_values(point, rung) or [np.nan])[0] for rung in range(len(point.scores))]
        axes.plot(scores, **PATHS)
    if history.chosen is not None:
        axes.plot(
            len(rungs) - 1, history.objective_values(history.points[history.chosen])[:1] or np.nan, **CHOSEN
        )
    if lost := [len(p.scores) - 1 for p in history.points if p.status in UNSCORED]:
        axes.plot(lost, [0] * len(lost), "kx", transform=axes.get_xaxis_transform(), clip_on=False)
    set_even_ticks(axes, [f"{rung.steps:,}" for rung in rungs], 0.65 * axes.bbox.width / figure.dpi)
    axes.set(xlabel="Steps", ylabel=figure.fit(next(iter(history.objectives)), 1.4, lines=2))


def _front(figure: FittedFigure, axes: Axes, history: History) -> None:
    scores = np.array(
        [history.objective_values(point)[1::-1] or (np.nan, np.nan) for point in history.points]
    )
    axes.plot(*scores.T, **POINTS)
    axes.plot(*np.array(sorted(scores[history.front].tolist())).T, "ks", markersize=4.5)
    if history.chosen is not None:
        axes.plot(*scores[history.chosen], **CHOSEN)
    first, second = (figure.fit(name, 1.4, lines=2) for name in list(history.objectives)[:2])
    axes.set(xlabel=second, ylabel=first)

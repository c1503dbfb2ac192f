"""What searches saw: their points' validation scores in turn, their Pareto fronts, and which keys matter."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from tune.analysis.sweep_results import SweepResults
from tune.records.wording import count
from tune.render.report.figures.series import Palette, Series, Style, left_out
from tune.render.report.figures.style import ReportFigure, even_ticks, fit, panels, whole_numbers
from tune.search.history import History

MOST_SEARCHES, MOST_KEYS = 12, 12
ENOUGH_FOR_A_KEY = 10
"""Points: a rule of thumb for when importances are worth reading."""
POINTS: Style = {"linestyle": "", "marker": "o", "markersize": 4, "color": "0.45", "mfc": "white"}
PATHS: Style = POINTS | {"linestyle": "-", "linewidth": 0.7}
UNSCORED = ("failed", "diverged", "unscored")
CHOSEN: Style = {"linestyle": "", "marker": "*", "markersize": 12}

Searches = dict[Series, History]


def draw(sweep: SweepResults, palettes: Sequence[Palette]) -> Iterator[ReportFigure]:
    every: Searches = {}
    for palette in palettes:
        for first in (cell for cell in palette.cells if cell.number in sweep.searches):
            history, mention = sweep.searches[first.number], f" ({first.protocol})" if palettes[1:] else ""
            series = palette.series(c for c in palette.cells if sweep.histories.get(c.number) is history)
            every[replace(series, name=series.name + history.across + mention)] = history
    scored = {
        series: history for series, history in every.items() if any(p.scores[0] for p in history.points)
    }
    omitted = left_out((series for series in every if series not in scored), "with no scored point")
    keyed = {series: history for series, history in scored.items() if len(history.search.space) > 1}
    one_key = left_out((series for series in scored if series not in keyed), "with one searched key")
    importance = list(_importances(keyed, one_key + omitted)) if keyed else []
    flat = " Too few points differ in score to tell the keys' importance." if keyed and not importance else ""
    if whole := {series: history for series, history in scored.items() if not history.search.rungs}:
        caption = (
            "Each point's validation score, in the order proposed. The line is the best so far, the star the "
            "point reported, and a cross on the axis a point that ended without a score."
        )
        yield _panels("search-history", "Search history", caption + flat + omitted, whole, _history)
    if halved := {series: history for series, history in scored.items() if history.search.rungs}:
        caption = (
            "Each point's validation score on the rungs that it reached. Only scores on one rung compete. "
            "The star is the point reported, and a cross on the axis a point that ended without a score."
        )
        yield _panels("search-rungs", "Successive halving", caption + flat + omitted, halved, _rungs)
    fronts = {series: history for series, history in scored.items() if history.front}
    if several := {series: history for series, history in fronts.items() if len(history.search.maximize) > 1}:
        caption = (
            "The first two objectives. Filled squares are the Pareto front; the star is the point reported."
        )
        if halved.keys() & several.keys():
            caption += " With halving, it shows the last rung."
        caption += left_out((series for series in fronts if series not in several), "with one objective")
        caption += left_out(
            (series for series in scored if series not in fronts), "with no score on the last rung"
        )
        yield _panels("pareto-front", "Pareto fronts", caption + omitted, several, _front)
    yield from importance


def _panels(
    name: str, title: str, caption: str, searches: Searches, panel: Callable[[Axes, History, str], None]
) -> ReportFigure:
    shown = list(searches)[:MOST_SEARCHES]
    columns = min(len(shown), 2 if len(shown) < 5 else 3)
    figure, grid = panels(-(-len(shown) // columns), columns, 2.2)
    figure.add_titles([series.name for series in shown], columns)
    for axes, series in zip(grid, shown, strict=False):
        panel(axes, searches[series], series.colour)
    return ReportFigure(name, title, caption + _limit(searches), figure)


def _limit(searches: Searches) -> str:
    if len(searches) <= MOST_SEARCHES:
        return ""
    return f" Of {len(searches):,} searches, the first {MOST_SEARCHES}."


def _importances(searches: Searches, omitted: str) -> Iterator[ReportFigure]:
    from tune.search.importance import importances  # loads Optuna

    by_search = {series: importances(searches[series]) for series in list(searches)[:MOST_SEARCHES]}
    shares = {series: by_key for series, by_key in by_search.items() if by_key}
    if not shares:
        return
    omitted += left_out((n for n in by_search if n not in shares), "with too few points that differ in score")
    columns, keys = min(len(shares), 2), min(MOST_KEYS, max(map(len, shares.values())))
    figure, grid = panels(-(-len(shares) // columns), columns, 0.8 + 0.22 * keys)
    titles, few = [], False
    for axes, (series, by_key) in zip(grid, shares.items(), strict=False):
        scored = sum(bool(point.scores[0]) for point in searches[series].points)
        weak = scored < ENOUGH_FOR_A_KEY * len(by_key)
        few |= weak
        titles.append(f"{series.name}: {count(scored, 'point')}{', too few' if weak else ''}")
        shown = list(by_key)[:MOST_KEYS]
        omitted += left_out(list(by_key)[MOST_KEYS:], f"as the least important in “{series.name}”")
        colour = "white" if weak else series.colour
        bars = axes.barh(
            range(len(shown)), [by_key[key] for key in shown], 0.7, color=colour, ec=series.colour
        )
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7.5)
        axes.set_yticks(range(len(shown)), [fit(key, 3.4 / columns, 1, 8) for key in shown], size=8)
        axes.set_xticks([0, 0.5, 1])
        objective = fit(f"Importance for {next(iter(searches[series].objectives))}", 3.4 / columns, 2)
        axes.set(xlabel=objective, xlim=(0, 1.25), ylim=(keys - 0.4, -0.6))
    figure.add_titles(titles, columns)
    caption = (
        "Each key's share in what sets a search's best points apart from all that it tried, by Optuna's "
        "PED-ANOVA on the first objective."
    )
    if any(searches[series].search.rungs for series in shares):
        caption += " With halving it is that on the first rung, where every point ran."
    if few:
        caption += (
            " Hollow bars rest on too few points to mean much: that takes about "
            f"{ENOUGH_FOR_A_KEY} for each key."
        )
    yield ReportFigure(
        "key-importance", "Importance of the keys", caption + _limit(searches) + omitted, figure
    )


def _history(axes: Axes, history: History, colour: str) -> None:
    name, sign = next(iter(history.objectives.items()))
    scores = np.array(
        [history.objective_values(point)[0] if point.score else np.nan for point in history.points]
    )
    axes.plot(sign * np.fmax.accumulate(sign * scores), drawstyle="steps-post", color=colour, lw=1)
    axes.plot(scores, **POINTS)
    if history.chosen is not None:
        axes.plot(history.chosen, scores[history.chosen], **CHOSEN, color=colour)
    lost = [n for n, point in enumerate(history.points) if point.status in UNSCORED]
    if lost:
        axes.plot(lost, [0] * len(lost), "kx", transform=axes.get_xaxis_transform(), clip_on=False)
    axes.set(xlabel="Point", ylabel=fit(name, 1.4, lines=2))
    axes.xaxis.set_major_locator(whole_numbers())


def _rungs(axes: Axes, history: History, colour: str) -> None:
    rungs = history.search.rungs
    for point in history.points:
        scores = [(history.objective_values(point, rung) or [np.nan])[0] for rung in range(len(point.scores))]
        axes.plot(scores, **PATHS)
    if history.chosen is not None:
        axes.plot(
            len(rungs) - 1,
            history.objective_values(history.points[history.chosen])[:1] or np.nan,
            **CHOSEN,
            color=colour,
        )
    if lost := [len(p.scores) - 1 for p in history.points if p.status in UNSCORED]:
        axes.plot(lost, [0] * len(lost), "kx", transform=axes.get_xaxis_transform(), clip_on=False)
    even_ticks(axes, [f"{rung.steps:,}" for rung in rungs], 0.8 * axes.bbox.width / axes.figure.dpi)
    axes.set(xlabel="Steps", ylabel=fit(next(iter(history.objectives)), 1.4, lines=2))


def _front(axes: Axes, history: History, colour: str) -> None:
    scores = np.array(
        [history.objective_values(point)[1::-1] or (np.nan, np.nan) for point in history.points]
    )
    axes.plot(*scores.T, **POINTS)
    axes.plot(*np.array(sorted(scores[history.front].tolist())).T, "ks", markersize=4.5)
    if history.chosen is not None:
        axes.plot(*scores[history.chosen], **CHOSEN, color=colour)
    first, second = (fit(name, 1.4, lines=2) for name in list(history.objectives)[:2])
    axes.set(xlabel=second, ylabel=first)

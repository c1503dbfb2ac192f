"""Cells against one another: ACC against BWT and against cost, and each metric against each swept key."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tune.analysis.cell_results import CellResults
from tune.analysis.sweep_results import SweepResults
from tune.planning.matching import ORDER, values_of
from tune.records.wording import printable, ticks_for
from tune.render.report.figures.series import (
    FILLS,
    MOST_SERIES,
    Palette,
    Series,
    best_series,
    left_out,
    look,
    looks,
)
from tune.render.report.figures.style import (
    AXIS,
    ReportFigure,
    axis_label,
    even_ticks,
    fit,
    height,
    panels,
)

MOST_KEYS, MOST_LINES, MOST_VALUES, MOST_METRICS = 8, 12, 24, 4
COSTS = ("cost.compute", "cost.memory", "cost.state")

Points = dict[CellResults, Series]
"""What a figure draws as one point, under the first of its cells."""


def draw(sweep: SweepResults, palette: Palette) -> Iterator[ReportFigure]:
    pooled = palette.over_orders()
    yield from _trade_offs(pooled)
    yield from _by_keys(sweep, palette, pooled)


def _caption(points: Sequence[Series]) -> str:
    pooled = ", each averaged over the orders of domains" if any(p.cells[1:] for p in points) else ""
    return f"Mean and standard deviation over seeds{pooled}."


def _trade_offs(pooled: list[Series]) -> Iterator[ReportFigure]:
    points, omitted = best_series(pooled, MOST_SERIES)
    if len(points) < 2 or not points[0].cells[0].lead.built_in:
        return
    if any(point.spread("bwt") for point in points):
        figure, note = _scatter(points, ["bwt"])
        figure.axes[0].set_xlabel(f"{AXIS['bwt']}; less forgetting to the right")
        caption = f"{_caption(points)} Up and to the right is better.{note}{omitted}"
        yield ReportFigure("acc-against-bwt", "ACC against BWT", caption, figure)
    if costs := [cost for cost in COSTS if len({point.spread(cost) for point in points} - {None}) > 1]:
        figure, note = _scatter(points, costs)
        for axes, cost in zip(figure.axes, costs, strict=True):
            _cost_axis(axes, [spread[0] for point in points if (spread := point.spread(cost))])
        caption = f"{_caption(points)} Up and to the left is better.{note}{omitted}"
        yield ReportFigure("acc-against-cost", "ACC against cost", caption, figure)


def _scatter(points: list[Series], metrics: list[str]) -> tuple[Figure, str]:
    """Draw ACC against each metric. Return the figure, and what its caption has to add."""
    figure, grid = panels(1, len(metrics), 3.2 if len(metrics) == 1 else 2.7, sharey=True)
    styles, note = looks(points, linestyle="", markersize=6.5), ""
    for axes, metric in zip(grid, metrics, strict=True):
        for point, style in zip(points, styles, strict=True):
            acc, acc_std = point.spread("acc") or (np.nan, np.nan)
            if spread := point.spread(metric):
                axes.errorbar(spread[0], acc, acc_std, spread[1], **style, elinewidth=0.7)
            else:
                axes.axhline(acc, **style, clip_on=False).set(linestyle="--", linewidth=0.8)
                note = " A dashed line has an ACC, and no place on the other axis."
        axes.set_xlabel(AXIS[metric])
        axes.margins(0.08)
    grid[0].set_ylabel(AXIS["acc"])
    figure.add_legend([point.label for point in points], styles)
    return figure, note


def _cost_axis(axes: Axes, costs: list[float]) -> None:
    """Start at no cost. Costs that lie far apart get a logarithmic scale, but for the step from 0."""
    least, most = min(cost for cost in costs if cost > 0), max(costs)
    if most <= 30 * least:
        axes.set_xlim(-0.05 * most, 1.08 * most)
        axes.locator_params("x", nbins=5, integer=True)
    else:
        first = 10 ** np.floor(np.log10(least))
        axes.set_xscale("symlog", linthresh=first, linscale=0.6, subs=range(2, 10))
        axes.set_xlim(-0.3 * first, 1.5 * most)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _by_keys(sweep: SweepResults, palette: Palette, pooled: list[Series]) -> Iterator[ReportFigure]:
    figures: dict[str, tuple[list[list[CellResults]], Points, list[Series]]] = {}
    for key in values_of(palette.cells):
        every = palette.each(palette.cells) if key == ORDER else pooled
        points = {p.cells[0]: p for p in every if p.complete and p.spread(p.cells[0].lead.name)}
        if lines := _lines(list(points), key):
            figures[key] = lines, points, every
    keys = left_out(list(figures)[MOST_KEYS:], f"past the limit of {MOST_KEYS} keys with a figure")
    unmatched = (key for key in values_of(palette.cells) if key not in figures and key != ORDER)
    keys += left_out(unmatched, "as keys that never change alone between complete cells")
    for key, (lines, points, every) in list(figures.items())[:MOST_KEYS]:
        figure = _against(sweep, palette, key, lines, points)
        drawn = {cell for line in lines for cell in line}
        alone = (point for cell, point in points.items() if cell not in drawn)
        omitted = left_out((point for point in every if not point.complete), "as incomplete")
        omitted += left_out(alone, "with no cell that differs in this key alone")
        yield replace(figure, caption=figure.caption + omitted + keys)


def _lines(cells: Sequence[CellResults], key: str) -> list[list[CellResults]]:
    """Group the cells that differ in `key` alone, but for keys that go with it, as a method's options do."""
    having = [cell for cell in cells if key in cell.swept]
    varying = values_of(having).keys() - {key, ORDER}
    everywhere = [other for other in varying if all(other in cell.swept for cell in having)]
    # Where a method's options vary, it stands on the line with those that it has most often.
    usual = {
        other: max(values, key=values.count)
        for other in varying - {*everywhere}
        if (values := [cell.swept[other] for cell in having[:1000] if other in cell.swept])
    }
    groups: dict[Hashable, dict[Hashable, CellResults]] = defaultdict(dict)
    for cell in having:
        unusual = {(k, cell.swept[k]) for k, value in usual.items() if cell.swept.get(k, value) != value}
        groups[*(cell.swept[other] for other in everywhere), frozenset(unusual)][cell.swept[key]] = cell
    return [list(group.values()) for group in groups.values() if len(group) > 1]


def _against(
    sweep: SweepResults, palette: Palette, key: str, groups: list[list[CellResults]], points: Points
) -> ReportFigure:
    first = groups[0][0]
    numeric = all(type(cell.swept[key]) in (int, float) for group in groups for cell in group)
    every, held = _named(palette, key, groups, points)
    # Where a row is a method, its points have that method's look, and only their fill shows their line.
    by_row = not numeric and any(line.method is None for line in every)
    lines, omitted = best_series(every, len(FILLS) if by_row else MOST_LINES)
    dashes: dict[str, Any] = {} if numeric else {"linestyle": ""}
    styles = looks(lines, **dashes)
    if by_row:
        styles = [look(0, shade, color="0.4", **dashes) for shade in range(len(lines))]
    drawn = [[points[cell] for cell in line.cells if cell in points] for line in lines]
    caption = _caption([point for line in drawn for point in line]) + omitted
    rows = defaultdict[Any, list[CellResults]](list)
    for cell in (cell for line in lines for cell in line.cells):
        rows[cell.swept[key]].append(cell)
    values = sorted(rows) if numeric else list(rows)[:MOST_VALUES]
    if len(values) < len(rows):
        caption += f" Of {len(rows):,} values, the first {MOST_VALUES}."
    places = {value: place for place, value in enumerate(values)}
    candidates = (metric.name for metric in sweep.shown if first.has(metric))
    metrics = [name for name in candidates if any(point.spread(name) for line in drawn for point in line)]
    if len(metrics) > MOST_METRICS:
        caption += f" Of {len(metrics):,} metrics, the first {MOST_METRICS}."
        metrics = metrics[:MOST_METRICS]
    columns = 2 if len(metrics) == 4 else len(metrics)
    if numeric:
        ticks, tall = ticks_for(values), 2.5
    else:
        ticks = [fit(_row_name(palette, key, rows[value]), 2.2) for value in values]
        tall = 0.7 + len(values) * (max(height(ticks), 0.06 * len(lines)) + 0.12)
    figure, grid = panels(len(metrics) // columns, columns, tall, sharey=not numeric)
    for metric, axes in zip(metrics, grid, strict=True):
        unit = axis_label(first.metric(metric))
        lacking = (point for line in drawn for point in line if not point.spread(metric))
        caption += left_out(lacking, f"where {printable(unit)} is drawn, for want of it")
        for number, (line, style) in enumerate(zip(drawn, styles, strict=True)):
            by_place = {places[v]: point for point in line if (v := point.cells[0].swept[key]) in places}
            shift = (0.2 if numeric else 0.7) * (number - (len(lines) - 1) / 2) / len(lines)
            if numeric:
                mean, std = np.array([_spread(sweep, by_place[n], metric) for n in sorted(by_place)]).T
                axes.errorbar(np.array(sorted(by_place)) + shift, mean, std, **style, elinewidth=0.7)
                continue
            for place, point in by_place.items():
                own = look(point.method or 0, number, **dashes) if by_row else style
                centre, deviation = _spread(sweep, point, metric)
                axes.errorbar(centre, place + shift, xerr=deviation, **own, elinewidth=0.7)
        if numeric:
            even_ticks(axes, ticks, 7 / columns - 1)
            axes.set(xlabel=fit(key, 7 / columns - 1), ylabel=fit(unit, 1.7))
        else:
            axes.set_yticks(range(len(values)), ticks)
            axes.set_ylim(len(values) - 0.5, -0.5)
            # A user's metric may be of any size, and then its axis has a factor under the ticks.
            axes.set_xlabel(fit(unit, 4.2 / columns), labelpad=4 if first.metric(metric).built_in else 14)
            axes.grid(axis="y", color="0.92")
    if held:
        figure.grow(height([figure.suptitle(fit(f"With {held}", 6.5, size=8), fontsize=8).get_text()]))
    if len(lines) > 1:
        figure.add_legend([line.name for line in lines], styles)
    return ReportFigure("by-" + re.sub(r"\W", "-", key), f"By {key}", caption, figure)


def _spread(sweep: SweepResults, point: Series, metric: str) -> tuple[float, float]:
    """Return the point as tables give it: tau is fitted to the seeds' mean curve."""
    mean, std = point.spread(metric) or (np.nan, np.nan)
    fitted = metric == "tau" and point.cells[0].metric(metric).built_in
    return sweep.rows[point.cells[0].number]["tau"] if fitted else mean, std


def _row_name(palette: Palette, key: str, cells: list[CellResults]) -> str:
    if key == ORDER:
        return cells[0].names.value(cells[0].swept[key])
    return palette.series(cells, [key]).name.removeprefix(f"{key}=")


def _named(
    palette: Palette, key: str, groups: list[list[CellResults]], points: Points
) -> tuple[list[Series], str]:
    """Name each line by what tells it from the others. Also return the keys that all hold at one value."""
    others = [other for other in values_of(palette.cells) if other not in (key, ORDER)]
    values = {k: {cell.swept[k] for group in groups for cell in group if k in cell.swept} for k in others}
    differing = [k for k in others if len(values[k]) > 1]
    lines = [
        palette.series((c for first in group for c in points[first].cells), differing) for group in groups
    ]
    held = {k: values[k].pop() for k in others if len(values[k]) == 1 and k != "domains"}
    return lines, groups[0][0].names.label(None, held)

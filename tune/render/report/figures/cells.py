"""Cells against one another: ACC against BWT, and each metric against each swept key."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from tune.analysis.cell_results import CellResults
from tune.analysis.sweep_results import SweepResults
from tune.planning.matching import ORDER, values_of
from tune.records.wording import label, printable, show, ticks_for
from tune.render.report.figures.lettering import height
from tune.render.report.figures.style import (
    AXIS,
    MOST_SERIES,
    ReportFigure,
    axis_label,
    best_cells,
    by_protocol,
    cell_label,
    left_out,
    legend,
    panels,
    series_style,
)
from tune.render.report.figures.ticks import set_even_ticks

MOST_KEYS, MOST_LINES, MOST_VALUES, MOST_METRICS = 8, 12, 24, 4


def draw(sweep: SweepResults) -> Iterator[ReportFigure]:
    for cells, suffix, mention in by_protocol(sweep):
        with_bwt = any(cell.metric("bwt").built_in and cell.scores("bwt") for cell in cells)
        if with_bwt and sum(bool(cell.done) for cell in cells) > 1:
            yield _trade_off(sweep.rows, cells, suffix, mention)
        complete = [cell for cell in cells if cell.complete and cell.scores(cell.lead.name)]
        varying = values_of(complete)
        groups = {key: lines for key in varying if (lines := _lines(complete, key))}
        incomplete = left_out((cell.name for cell in cells if not cell.complete), "as incomplete")
        keys = left_out(list(groups)[MOST_KEYS:], f"past the limit of {MOST_KEYS} keys with a figure")
        unmatched = (key for key in values_of(cells) if key not in groups and key != ORDER)
        keys += left_out(unmatched, "as keys that never change alone between complete cells")
        for key, lines in list(groups.items())[:MOST_KEYS]:
            figure = _against(sweep, key, lines, varying, suffix, mention)
            drawn = {cell for line in lines for cell in line}
            alone = (cell.name for cell in complete if cell not in drawn)
            omitted = incomplete + left_out(alone, "with no cell that differs in this key alone") + keys
            yield replace(figure, caption=figure.caption + omitted)


def _trade_off(
    rows: Sequence[dict[str, Any]], cells: list[CellResults], suffix: str, mention: str
) -> ReportFigure:
    cells, omitted = best_cells(cells, MOST_SERIES)
    figure, (axes,) = panels(1, 1, 3.6)
    for number, cell in enumerate(cells):
        row, style = rows[cell.number], series_style(number, linestyle="", markersize=6.5)
        if cell.scores("bwt"):
            spreads = {"xerr": row["bwt_std"], "yerr": row["acc_std"]}
            axes.errorbar(row["bwt_mean"], row["acc_mean"], **spreads, **style, elinewidth=0.6, ecolor="0.7")
        else:
            axes.axhline(row["acc_mean"], **series_style(number, linestyle="--", linewidth=0.8))
    axes.set(xlabel=f"{AXIS['bwt']}; less forgetting to the right", ylabel=AXIS["acc"])
    legend(figure, [cell_label(cell) for cell in cells], linestyle="")
    caption = "Mean and standard deviation over seeds. Up and to the right is better."
    if not all(cell.scores("bwt") for cell in cells):
        caption += " A dashed line is a cell without a BWT."
    return ReportFigure(f"acc-against-bwt{suffix}", f"ACC against BWT{mention}", caption + omitted, figure)


def _lines(cells: Sequence[CellResults], key: str) -> list[list[CellResults]]:
    """Group the cells that differ in `key` alone, but for keys that go with it, as a method's options do."""
    having = [cell for cell in cells if key in cell.swept]
    varying = values_of(having).keys() - ({key, ORDER} if key == "domains" else {key})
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
    sweep: SweepResults,
    key: str,
    lines: list[list[CellResults]],
    varying: Collection[str],
    suffix: str,
    mention: str,
) -> ReportFigure:
    rows, first = sweep.rows, lines[0][0]
    caption = "Mean and standard deviation over seeds. Cells with the same marker are otherwise equal."
    if len(lines) > MOST_LINES:
        caption += (
            f" Of {len(lines):,} such sets, the {MOST_LINES} with the {first.lead.best} {first.lead.heading}."
        )
        lines = sorted(lines, key=lambda line: -fmean(cell.signed_mean for cell in line))[:MOST_LINES]
    values: list[Any] = list(dict.fromkeys(cell.swept[key] for line in lines for cell in line))
    numeric = all(type(value) in (int, float) for value in values)
    if numeric:
        values.sort()
    elif len(values) > MOST_VALUES:
        caption += f" Of {len(values):,} values, the first {MOST_VALUES}."
        values = values[:MOST_VALUES]
    places = {value: place for place, value in enumerate(values)}
    candidates = filter(first.has, sweep.shown)
    metrics = [m.name for m in candidates if any(cell.scores(m.name) for line in lines for cell in line)]
    if len(metrics) > MOST_METRICS:
        caption += f" Of {len(metrics):,} metrics, the first {MOST_METRICS}."
        metrics = metrics[:MOST_METRICS]
    columns = 2 if len(metrics) == 4 else len(metrics)
    rows_of_panels = len(metrics) // columns
    figure, all_axes = panels(rows_of_panels, columns, 2.5 if numeric else 1, sharey=not numeric)
    if numeric:
        ticks = ticks_for(values)
    else:
        ticks = [figure.fit(show(value), 2.2) for value in values]
        figure.grow(rows_of_panels * len(values) * (height(ticks) + 0.08))
    for metric, axes in zip(metrics, all_axes, strict=True):
        unit = axis_label(first.metric(metric))
        lacking = (cell.name for line in lines for cell in line if not cell.scores(metric))
        caption += left_out(lacking, f"where {printable(unit)} is drawn, for want of it")
        for number, line in enumerate(lines):
            shown = sorted((c for c in line if c.swept[key] in places), key=lambda c: places[c.swept[key]])
            at = np.array([places[cell.swept[key]] for cell in shown])
            at = at + (0.2 if numeric else 0.6) * (number - (len(lines) - 1) / 2) / len(lines)
            centre = "tau" if metric == "tau" else f"{metric}_mean"
            mean, std = ([rows[cell.number][name] for cell in shown] for name in (centre, f"{metric}_std"))
            if numeric:
                axes.errorbar(at, mean, yerr=std, **series_style(number), elinewidth=0.7)
            else:
                axes.errorbar(mean, at, xerr=std, **series_style(number, linestyle=""), elinewidth=0.7)
        if numeric:
            figure.grow(set_even_ticks(axes, ticks, 7 / columns - 1) / columns)
            across = figure.fit(key, 7 / columns - 1)
            axes.set(xlabel=across, ylabel=figure.fit(unit, 1.7))
        else:
            axes.set_yticks(range(len(values)), ticks)
            across = figure.fit(unit, 4.2 / columns)
            axes.set(xlabel=across, ylim=(len(values) - 0.5, -0.5))
            axes.grid(axis="y", color="0.92")
        figure.grow((height([across]) - height([""])) / columns)
    names, held = _names(lines, key, varying)
    if held:
        title = figure.fit(f"With {held}", 6.7, 8)
        figure.suptitle(title, fontsize=8)
        figure.grow(height([title], 8))
    if len(lines) > 1:
        legend(figure, names, **({} if numeric else {"linestyle": ""}))
    name = re.sub(r"\W", "-", key)
    return ReportFigure(f"by-{name}{suffix}", f"By {key}{mention}", caption, figure)


def _names(lines: list[list[CellResults]], key: str, varying: Collection[str]) -> tuple[list[str], str]:
    """Return what tells each line from the others, and the swept keys that all of them hold at one value."""
    others = {*varying} - ({key, ORDER} if key == "domains" else {key})
    common = [{k: v for cell in line for k, v in cell.swept.items() if k in others} for line in lines]
    differing = {k for held in common for k in held if len({other[k] for other in common if k in other}) > 1}
    names = [label(None, {k: v for k, v in held.items() if k in differing}) or "other" for held in common]
    return names, label(None, {k: v for held in common for k, v in held.items() if k not in differing})

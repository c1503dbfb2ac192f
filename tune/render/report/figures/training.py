"""The training curves: the loss, and the numbers that a method reports beside it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from seqml.config.data_options import short_name
from seqml.protocols.metrics import Array
from seqml.runtime.curve_points import PLACE, points, scalars
from tune.analysis.cell_results import CellResults
from tune.analysis.sweep_results import SweepResults
from tune.render.report.figures.lettering import inches
from tune.render.report.figures.style import (
    ReportFigure,
    best_cells,
    by_protocol,
    cell_label,
    left_out,
    legend,
    marker_spacing,
    numbered,
    panels,
    series_style,
)
from tune.render.report.figures.ticks import SpacedLocator, logarithmic

MOST_CURVES, MOST_VALUES = 12, 4


def draw(sweep: SweepResults) -> Iterator[ReportFigure]:
    for in_protocol, suffix, mention in by_protocol(sweep):
        cells, omitted = best_cells(in_protocol, MOST_CURVES)
        if curves := {cell: mean for cell in cells if (mean := _means(sweep, cell))}:
            omitted += left_out((c.name for c in cells if c not in curves), "for want of stored curves")
            yield _curves(curves, omitted, suffix, mention)


def _means(sweep: SweepResults, cell: CellResults) -> dict[str, Array]:
    """Return each value's places and means, where every seed has it. One file is in memory at a time."""
    sums: dict[str, dict[float, list[float]]] = defaultdict(lambda: defaultdict(lambda: [0.0, 0]))
    for result in cell.done.values():
        for name, place, value in _values(cell, sweep.store.attachment(result, "curves.json")):
            total = sums[name][place]
            total[:] = total[0] + value, total[1] + 1
    seeds = len(cell.done)
    means = {
        name: [(place, total / seeds) for place, (total, n) in by_place.items() if n == seeds]
        for name, by_place in sums.items()
    }
    return {name: np.array(pairs).T for name, pairs in means.items() if pairs}


def _values(cell: CellResults, curves: Mapping[str, Any]) -> Iterator[tuple[str, float, float]]:
    """Yield each value's name, position and number.

    Domain d, from 1, is learned between the places d - 0.5 and d + 0.5, whatever its steps.
    """
    every = list(points(curves))
    ends = {point["domain"]: point["step"] for point in every}
    for point in every:
        if "domains" not in cell.settings:
            place = point["total_step"]
        elif cell.ordered:
            place = 0.5 + point["domain"] + point["step"] / ends[point["domain"]]
        else:
            place = 0.5 + len(cell.settings["domains"]) * point["total_step"] / every[-1]["total_step"]
        for name, value in scalars(point).items():
            if name not in PLACE and abs(value) < 1e300:
                yield name, place, value


def _curves(
    curves: dict[CellResults, dict[str, Array]], omitted: str, suffix: str, mention: str
) -> ReportFigure:
    names = list(dict.fromkeys(name for by_name in curves.values() for name in by_name))
    names.sort(key=lambda name: name != "loss")
    omitted += left_out(names[MOST_VALUES:], f"past the limit of {MOST_VALUES} values")
    names = names[:MOST_VALUES]
    figure, grid = panels(len(names), 1, 2.6 if len(names) == 1 else 1.7, sharex=True)
    for axes, name in zip(grid, names, strict=True):
        for number, by_name in enumerate(curves.values()):
            if name in by_name:
                style = series_style(number, markersize=4, linewidth=0.9)
                axes.plot(*by_name[name], **style, markevery=marker_spacing(number, by_name[name].shape[1]))
        axes.set_ylabel("Loss" if name == "loss" else figure.fit(name, 1.3))
        low, high = axes.yaxis.get_data_interval()
        if 0 < 20 * low < high:
            logarithmic(axes)
    caption = "The training loss, as the mean over seeds."
    if len(names) > 1:
        caption += " Below it is what methods report, for the cells that report it."
    first = next(iter(curves))
    if "domains" not in first.settings:
        grid[-1].set_xlabel("Meta-training step" if first.has_mean_curve else "Step")
        grid[-1].xaxis.set_major_locator(SpacedLocator(integer=True))
    else:
        caption += _domains(grid, list(curves))
    legend(figure, [cell_label(cell) for cell in curves])
    return ReportFigure(f"training-curves{suffix}", f"Training curves{mention}", caption + omitted, figure)


def _domains(grid: Sequence[Axes], cells: list[CellResults]) -> str:
    """Mark the domains, by name if all cells have one order and there is room."""
    orders = {tuple(cell.settings["domains"]) for cell in [c for c in cells if c.ordered] or cells}
    number, steps = max(len(c.settings["domains"]) for c in cells), {c.settings["steps"] for c in cells}
    for axes in grid:
        edges = np.arange(1.5, number)
        axes.vlines(edges, 0, 1, "0.75", lw=0.7, zorder=0, transform=axes.get_xaxis_transform())
    note = f" ({steps.pop():,} steps each)" if len(steps) == 1 else " (each from its first step to its last)"
    grid[-1].set(xlabel=f"Domain in training{note}", xlim=(0.5, number + 0.5))
    names = [short_name(name) for name in orders.pop()] if len(orders) == 1 else []
    if names and all(n.isascii() and n.isprintable() and inches(n, 8) < 5.4 / number for n in names):
        grid[-1].set_xticks(range(1, len(names) + 1), names, fontsize=8)
        names = []
    elif number <= 24:
        grid[-1].set_xticks(range(1, number + 1))
    else:
        grid[-1].xaxis.set_major_locator(SpacedLocator(integer=True))
    caption = " Grey lines divide the domains." + numbered(names)
    if any(not cell.ordered for cell in cells):
        caption += " A cell that learns all domains at once is spread over them."
    return caption

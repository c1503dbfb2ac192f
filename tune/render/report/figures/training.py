"""The training curves: the loss, and the numbers that a method reports beside it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from seqml.protocols.metrics import Array
from seqml.runtime.curve_points import PLACE, points, scalars
from tune.analysis.cell_results import CellResults
from tune.analysis.sweep_results import SweepResults
from tune.render.report.figures.series import Palette, Series, best_series, left_out, looks
from tune.render.report.figures.style import (
    ReportFigure,
    domain_name,
    fit,
    marker_spacing,
    numbered,
    panels,
    whole_numbers,
)

MOST_CURVES, MOST_VALUES = 12, 4


def draw(sweep: SweepResults, palette: Palette) -> Iterator[ReportFigure]:
    best, omitted = best_series(palette.over_orders(), MOST_CURVES)
    if curves := {series: mean for series in best if (mean := _means(sweep, series))}:
        yield _curves(
            curves, omitted + left_out((s for s in best if s not in curves), "for want of stored curves")
        )


def _means(sweep: SweepResults, series: Series) -> dict[str, Array]:
    """Return each value's places and means, where every trial has it. One file is in memory at a time."""
    sums: dict[str, dict[float, list[float]]] = defaultdict(lambda: defaultdict(lambda: [0.0, 0]))
    trials = [(cell, result) for cell in series.cells for result in cell.done.values()]
    for cell, result in trials:
        for name, place, value in _values(cell, sweep.store.attachment(result, "curves.json")):
            total = sums[name][place]
            total[:] = total[0] + value, total[1] + 1
    means = {
        name: [(place, total / n) for place, (total, n) in by_place.items() if n == len(trials)]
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


def _curves(curves: dict[Series, dict[str, Array]], omitted: str) -> ReportFigure:
    names = list(dict.fromkeys(name for by_name in curves.values() for name in by_name))
    names.sort(key=lambda name: name != "loss")
    omitted += left_out(names[MOST_VALUES:], f"past the limit of {MOST_VALUES} values")
    names = names[:MOST_VALUES]
    figure, grid = panels(len(names), 1, 2.6 if len(names) == 1 else 1.7, sharex=True)
    styles = looks(list(curves), markersize=4, linewidth=0.9)
    for axes, name in zip(grid, names, strict=True):
        for number, (by_name, style) in enumerate(zip(curves.values(), styles, strict=True)):
            if name in by_name:
                axes.plot(*by_name[name], **style, markevery=marker_spacing(number, by_name[name].shape[1]))
        axes.set_ylabel("Loss" if name == "loss" else fit(name, 1.3))
        low, high = axes.yaxis.get_data_interval()
        if 0 < 20 * low < high:
            axes.set_yscale("log")
    cells = [cell for series in curves for cell in series.cells]
    caption = f"The training loss, as the mean over seeds{' and orders' if cells[len(curves) :] else ''}."
    if len(names) > 1:
        caption += " Below it is what methods report, for the cells that report it."
    first = cells[0]
    if "domains" not in first.settings:
        grid[-1].set_xlabel("Meta-training step" if first.has_mean_curve else "Step")
        grid[-1].xaxis.set_major_locator(whole_numbers())
    else:
        caption += _domains(grid, cells)
    figure.add_legend([series.label for series in curves], styles)
    return ReportFigure("training-curves", "Training curves", caption + omitted, figure)


def _domains(grid: Sequence[Axes], cells: list[CellResults]) -> str:
    """Mark the domains, by name if all cells have one order and there is room."""
    orders = {tuple(cell.settings["domains"]) for cell in [c for c in cells if c.ordered] or cells}
    number = max(len(c.settings["domains"]) for c in cells)
    steps = {n for c in cells for n in (c.settings["steps"], *c.settings.get("domain_steps", {}).values())}
    for axes in grid:
        edges = np.arange(1.5, number)
        axes.vlines(edges, 0, 1, "0.75", lw=0.7, zorder=0, transform=axes.get_xaxis_transform())
    note = f" ({steps.pop():,} steps each)" if len(steps) == 1 else " (each from its first step to its last)"
    grid[-1].set(xlabel=f"Domain in training{note}", xlim=(0.5, number + 0.5))
    names = [domain_name(cells[0], name) for name in orders.pop()] if len(orders) == 1 else []
    if names and max(map(len, names)) * number < 80:
        grid[-1].set_xticks(range(1, len(names) + 1), [fit(name, 6, size=8) for name in names], fontsize=8)
        names = []
    elif number <= 24:
        grid[-1].set_xticks(range(1, number + 1))
    else:
        grid[-1].xaxis.set_major_locator(whole_numbers())
    caption = " Grey lines divide the domains." + numbered(names)
    if any(not cell.ordered for cell in cells):
        caption += " A cell that learns all domains at once is spread over them."
    return caption

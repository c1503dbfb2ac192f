"""What happened inside the trials: accuracy matrices, and the learned block rates."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from seqml.protocols.metrics import Array
from seqml.runtime.curve_points import points
from tune.analysis.cell_results import CellResults
from tune.analysis.sweep_results import SweepResults
from tune.render.report.figures.series import Palette, Style, best_cells, left_out, look
from tune.render.report.figures.style import ReportFigure, domain_name, fit, numbered, panels, whole_numbers
from tune.storage.result_file import Attachment

MOST_MATRICES, MOST_RATES = 18, 6
MOST_LABELLED = 7
"""A larger matrix has no room for numbers."""
MOST_LINES = 8
"""A backbone with more layers has their rates as rows of colour."""


def draw_matrices(sweep: SweepResults, palette: Palette) -> Iterator[ReportFigure]:
    cells, omitted = best_cells(palette.cells, MOST_MATRICES)
    if matrices := _means(sweep, cells, "scores.json", "matrix", _square):
        omitted += left_out((c for c in cells if c not in matrices), "for want of stored scores")
        yield _matrices(palette, matrices, omitted)


def draw_rates(sweep: SweepResults, palette: Palette) -> Iterator[ReportFigure]:
    cells, omitted = best_cells([c for c in palette.cells if "method.blocks" in c.settings], MOST_RATES)
    rates = _means(sweep, cells, "curves.json", "rates", np.array)
    # A frozen backbone has no layer with a rate.
    if rates := {cell: mean for cell, mean in rates.items() if mean.ndim == 3 and mean.size}:
        omitted += left_out((c for c in cells if c not in rates), "with no stored rates")
        yield _rates(sweep, palette, rates, omitted)


def _means(
    sweep: SweepResults,
    cells: list[CellResults],
    file: Attachment,
    key: str,
    as_array: Callable[[Any], Array],
) -> dict[CellResults, Array]:
    """Return the mean over seeds, for the cells whose files all hold `key`.

    One file is in memory at a time.
    """
    means = {}
    for cell in cells:
        total: Any = 0
        for result in cell.done.values():
            values = sweep.store.attachment(result, file).get(key)
            if values is None or None in values:
                break
            total, values = total + as_array(values), None
        else:
            means[cell] = total / len(cell.done)
    return means


def _square(matrix: list[list[Any]]) -> Array:
    size = len(matrix[-1])
    unlearned = [[np.nan] * size] * (size - len(matrix))
    return np.array(unlearned + [row + [np.nan] * (size - len(row)) for row in matrix], float)


def _matrices(palette: Palette, means: dict[CellResults, Array], omitted: str) -> ReportFigure:
    crowded = any(
        not cell.ordered or ("domains" in cell.settings and 3 < len(matrix) <= MOST_LABELLED)
        for cell, matrix in means.items()
    )
    columns = 2 if crowded or len(means) in (1, 2, 4) else 3
    figure, grid = panels(-(-len(means) // columns), columns, 2.3 if columns == 2 else 1.6)
    figure.grow(0.3)
    # A small matrix names its domains itself.
    small = max(map(len, means.values())) <= MOST_LABELLED
    keys = {cell: [key for key in cell.axes if key != "domains" or not small] for cell in means}
    figure.add_titles([palette.series([cell], keys[cell]).label for cell in means], columns)
    low, high = min(map(np.nanmin, means.values())), max(map(np.nanmax, means.values()))
    for axes, (cell, matrix) in zip(grid, means.items(), strict=False):
        edge = len(matrix) + 0.5
        if extra := len(matrix) // 50:  # A row between gaps would be too thin to see.
            matrix = np.where(np.tri(len(matrix)), pd.DataFrame(matrix).bfill(limit=extra), np.nan)
        image = axes.imshow(
            matrix, cmap="cividis", vmin=low, vmax=high, extent=(0.5, edge, edge, 0.5), aspect="auto"
        )
        axes.tick_params(labelsize=7)
        _label(axes, cell, matrix, (low + high) / 2)
    figure.supxlabel("Scored on", fontsize=9)
    figure.supylabel("After learning", fontsize=9)
    shrink = min(1, 3 / figure.get_figheight())
    figure.colorbar(image, ax=grid, label="Accuracy (%)", shrink=shrink, aspect=25)
    caption = "Test accuracy, as the mean over seeds. Forgetting is a fall down a column."
    if any(cell.ordered and cell.settings.get("score_every", 1) > 1 for cell in means):
        caption += " A gap below the diagonal is a score that score_every leaves out."
    orders = {tuple(cell.settings.get("domains", ())) for cell in means}
    if len(orders) == 1 and len(order := orders.pop()) > MOST_LABELLED:
        caption += numbered([domain_name(cell, name) for name in order])
    return ReportFigure("accuracy-matrix", "Accuracy matrices", caption + omitted, figure)


def _label(axes: Axes, cell: CellResults, matrix: Array, middle: float) -> None:
    if not cell.ordered:
        axes.set_yticks([len(matrix)], ["all at once"])
    if len(matrix) > MOST_LABELLED:
        for axis in (axes.xaxis, axes.yaxis) if cell.ordered else (axes.xaxis,):
            axis.set_major_locator(whole_numbers())
        return
    places = range(1, len(matrix) + 1)
    shorten = partial(fit, inches=1.05, size=7, lines=1)
    names = [domain_name(cell, name, shorten) for name in cell.settings.get("domains", ())]
    axes.set_xticks(places)
    if cell.ordered:
        axes.set_yticks(places, [f"{name} {n}" for n, name in zip_longest(places, names, fillvalue="")])
    else:
        for n, name in enumerate(names, start=1):
            axes.text(n, len(matrix) - 0.6, name, ha="center", va="bottom", rotation=90, fontsize=7)
    for (t, i), value in np.ndenumerate(matrix):
        if np.isfinite(value):
            colour = "black" if value > middle else "white"
            text = axes.text(i + 1, t + 1, f"{value:.0f}", ha="center", va="center", size=7, color=colour)
            text.set_in_layout(False)


def _rates(
    sweep: SweepResults, palette: Palette, curves: dict[CellResults, Array], omitted: str
) -> ReportFigure:
    figure, grid = panels(len(curves), 1, 2.1 if len(curves) == 1 else 1.4)
    figure.add_titles([series.label for series in palette.each(curves)], 1)
    depth = max((mean.shape[1] for mean in curves.values() if mean.shape[1] <= MOST_LINES), default=0)
    colours = colormaps["viridis"](np.linspace(0, 0.85, depth))  # which no method has
    styles = [look(n, color=colour, markersize=4, linewidth=0.9) for n, colour in enumerate(colours)]
    for axes, (cell, mean) in zip(grid, curves.items(), strict=True):
        first = sweep.store.attachment(next(iter(cell.done.values())), "curves.json")
        at = np.array([point["total_step"] for point in points(first)])
        rates = mean / cell.settings["lr"]  # (time, layers, blocks)
        if rates.shape[1] > MOST_LINES:
            _rate_rows(axes, at, rates)
        else:
            _rate_lines(axes, at, rates, styles)
        for boundary in at[:-1][np.diff(first["domain"]) != 0]:
            axes.axvline(boundary, color="0.6", lw=0.7, zorder=1.5)
        axes.set(xlim=(0, at[-1]))
    grid[-1].set_xlabel("Step")
    caption = "Each layer's rates, sampled during training and averaged over seeds."
    if depth:
        figure.add_legend([f"layer {layer + 1}" for layer in range(depth)], styles)
        caption += " A line is the mean of a layer's blocks, and its band their range."
    if any(mean.shape[1] > MOST_LINES for mean in curves.values()):
        caption += " A row of colour is the mean of a layer's blocks."
    caption += " Grey lines divide the domains."
    return ReportFigure("block-rates", "Block rates", caption + omitted, figure)


def _rate_lines(axes: Axes, at: Array, rates: Array, styles: list[Style]) -> None:
    for layer, (blocks, style) in enumerate(zip(rates.transpose(1, 0, 2), styles, strict=False)):
        axes.plot(at, blocks.mean(1), **style, markevery=(layer % len(at), max(1, len(at) // 15)))
        axes.fill_between(at, blocks.min(1), blocks.max(1), color=style["color"], alpha=0.13, lw=0)
    axes.set(ylabel="Rate / lr", ylim=(0, 1.08 * rates.max() or 1))


def _rate_rows(axes: Axes, at: Array, rates: Array) -> None:
    edges = np.arange(rates.shape[1] + 1) + 0.5
    mesh = axes.pcolormesh([0, *at], edges, rates.mean(2).T, cmap="cividis", vmin=0, rasterized=True)
    axes.figure.colorbar(mesh, ax=axes, label="Rate / lr", pad=0.01)
    axes.set(ylabel="Layer", ylim=(edges[-1], edges[0]))
    axes.yaxis.set_major_locator(whole_numbers())

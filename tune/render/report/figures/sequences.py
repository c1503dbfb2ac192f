"""Accuracy along a sequence of tasks, and its decay."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from seqml.protocols.metrics import FASTEST_TAU, LEAST_AMPLITUDE, Array, decay_curve
from tune.analysis.cell_results import CellResults
from tune.analysis.decay import RESAMPLES, decays, run_curves
from tune.analysis.sweep_results import SweepResults
from tune.planning.matching import values_of
from tune.records.wording import label, tau_text
from tune.render.report.figures.style import (
    AXIS,
    ReportFigure,
    best_cells,
    cell_label,
    left_out,
    legend,
    marker_spacing,
    panels,
    series_style,
)
from tune.render.report.figures.ticks import SpacedLocator, logarithmic, set_even_ticks

MOST_CURVES = 12


def draw(sweep: SweepResults) -> Iterator[ReportFigure]:
    for growing in (False, True):
        yield from _draw(sweep, [c for c in sweep.cells if c.has_mean_curve and c.growing == growing])


def _draw(sweep: SweepResults, cells: list[CellResults]) -> Iterator[ReportFigure]:
    """Draw the figures of cells with one kind of labels."""
    cells, omitted = best_cells(cells, MOST_CURVES)
    means = {cell: run_curves(sweep.store, cell, "mean_curve") for cell in cells}
    curves = {cell: curve for cell, curve in means.items() if curve is not None}
    if not curves:
        return
    omitted += left_out((cell.name for cell in cells if cell not in curves), "for want of stored scores")
    yield _along(sweep, curves, omitted)
    fitted = [cell for cell in curves if cell.fits_decay and curves[cell].shape[2] >= 3]
    if fits := dict(zip(fitted, decays(sweep.store, fitted, sweep.rows), strict=True)):
        omitted += left_out((cell.name for cell in curves if cell not in fits), "with no fit")
        yield _fits(curves, fits, omitted)
        yield _against_length(fits, omitted)


def _along(sweep: SweepResults, curves: dict[CellResults, Array], omitted: str) -> ReportFigure:
    figure, both = panels(1, 2, 2.9, sharey=True)
    growing = any(cell.growing for cell in curves)
    for number, (cell, mean) in enumerate(curves.items()):
        scored = np.flatnonzero(np.isfinite(mean[0, 0]))
        t = (scored + 1) * (cell.settings["eval_ways"] if growing else 1)
        for axes, runs in zip(both, (mean, run_curves(sweep.store, cell, "first_curve")), strict=True):
            assert runs is not None
            runs = runs[..., scored]
            centre = runs.mean((0, 1))
            axes.plot(t, centre, **series_style(number), markevery=marker_spacing(number, len(t)))
            if len(runs) > 1 or runs.shape[1] > 1:
                by_seed = len(runs) > 1
                half = (
                    runs.mean(1).std(0, ddof=1) if by_seed else runs[0].std(0, ddof=1) / runs.shape[1] ** 0.5
                )
                axes.fill_between(
                    t, centre - half, centre + half, color=series_style(number)["color"], alpha=0.15, lw=0
                )
    for axes, title in zip(both, ("Mean over the tasks so far", "The first task"), strict=True):
        _sequence_axes(axes, curves)
        axes.set_title(title)
    both[0].set_ylabel("Accuracy (%)")
    legend(figure, [cell_label(cell) for cell in curves])
    caption = (
        "Test accuracy as tasks are learned in turn. A band is one standard deviation over seeds or, with "
        "one seed, one standard error over its sequences. The grey line is chance."
    )
    title = "Accuracy against the classes seen" if growing else "Accuracy along the sequence"
    name = "accuracy-against-classes" if growing else "accuracy-along-sequence"
    return ReportFigure(name, title, caption + omitted, figure)


def _fits(
    curves: dict[CellResults, Array], fits: dict[CellResults, dict[str, Any]], omitted: str
) -> ReportFigure:
    figure, (axes,) = panels(1, 1, 3.1)
    names = []
    for number, (cell, fit) in enumerate(fits.items()):
        observed = curves[cell].mean((0, 1))
        t = np.arange(1.0, len(observed) + 1)
        axes.plot(t, observed, **series_style(number, linestyle="", markersize=4 if len(t) < 50 else 2.5))
        if fit["tau"] > 0:
            fitted = decay_curve(t, fit["tau_amplitude"], fit["tau"], 100 / cell.settings["eval_ways"])
            axes.plot(t, fitted, **series_style(number, marker=""))
        tau = tau_text(fit["tau"], fit["tau_bound"])
        lack = "nothing learned" if fit["tau_amplitude"] < LEAST_AMPLITUDE else "no decay"
        names.append(f"{cell_label(cell)}: " + (f"tau {tau}" if tau else lack))
    _sequence_axes(axes, fits)
    axes.set_ylabel("Mean accuracy (%)")
    legend(figure, names)
    caption = "Points are the mean over seeds and sequences, and lines the exponential decay fitted to them."
    return ReportFigure("decay-fits", "Decay fits", caption + omitted, figure)


def _against_length(fits: dict[CellResults, dict[str, Any]], omitted: str) -> ReportFigure:
    """Draw tau against L.

    A series is the cells that differ in L alone. A random initialisation stands to the left of L = 1.
    """
    series = defaultdict(list)
    for cell in fits:
        series[tuple(item for item in cell.swept.items() if item[0] != "length")].append(cell)
    lengths = sorted({cell.settings.get("length", 0) for cell in fits})
    places: dict[CellResults, float] = {}
    for place, length in enumerate(lengths):
        at_length = [cell for cell in fits if cell.settings.get("length", 0) == length]
        places |= {
            cell: place + 0.3 * (n - (len(at_length) - 1) / 2) / len(at_length)
            for n, cell in enumerate(at_length)
        }
    figure, (left, right) = panels(1, 2, 2.7)
    for number, cells in enumerate(series.values()):
        cells.sort(key=lambda cell: cell.settings.get("length", 0))
        x = np.array([places[cell] for cell in cells])
        names = (
            "tau",
            "tau_bound",
            "tau_low",
            "tau_high",
            "tau_amplitude",
            "amplitude_low",
            "amplitude_high",
        )
        tau, bound, low, high, amplitude, least, most = np.array(
            [[fits[cell].get(name, np.nan) for name in names] for cell in cells], dtype=float
        ).T
        ceiling = np.array([10.0 * cell.settings["eval_length"] for cell in cells])
        style = series_style(number)
        left.plot(x, tau, **style)
        shown = np.isfinite(np.fmin(tau, bound))
        left.vlines(
            x[shown],
            low.clip(FASTEST_TAU, ceiling)[shown],
            high.clip(FASTEST_TAU, ceiling)[shown],
            style["color"],
            lw=1,
        )
        for marker, end, past in (("2", ceiling, np.isinf(high)), ("1", FASTEST_TAU, low == 0)):
            beyond = np.where((past & shown) | (bound == end), end, np.nan)
            left.plot(x, beyond, ls="", marker=marker, ms=9, c=style["color"])
        right.plot(x, amplitude, **style)
        right.vlines(x, least, most, style["color"], lw=1)
    for axes, name in ((left, AXIS["tau"]), (right, "Amplitude\n(points above chance)")):
        figure.grow(set_even_ticks(axes, [str(length or "random") for length in lengths], 2.6) / 2)
        axes.set(xlabel="Meta-training length L", ylabel=name)
    low, high = left.yaxis.get_data_interval()
    if 0 < 20 * low < high:
        logarithmic(left)
    else:
        left.set_ylim(bottom=0)
    right.set_ylim(bottom=0)
    if len(series) > 1:
        varying = values_of(cells[0] for cells in series.values()).keys() - {"length"}
        names_of = [label(None, {k: v for k, v in key if k in varying}) or "other" for key in series]
        legend(figure, names_of)
    caption = (
        f"Bars are 95% intervals from {RESAMPLES:,} resamples of the seeds and the sequences. "
        "A three-pointed star marks a bound that tau, or its interval, lies beyond. Read tau with its "
        "amplitude: a network that learns little has little to forget. A curve that is no decay has neither."
    )
    return ReportFigure("tau-against-length", "tau against L", caption + omitted, figure)


def _sequence_axes(axes: Axes, cells: dict[CellResults, Any]) -> None:
    if growing := any(cell.growing for cell in cells):
        classes = np.geomspace(*axes.dataLim.intervalx)
        axes.plot(classes, 100 / classes, color="0.7", lw=0.8, zorder=0)
    for ways in {cell.settings["eval_ways"] for cell in cells if not growing}:
        axes.axhline(100 / ways, color="0.7", lw=0.8, zorder=0)
    axes.set_xlabel("Classes seen" if growing else "Tasks learned")
    axes.xaxis.set_major_locator(SpacedLocator(integer=True))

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
from tune.records.wording import tau_text
from tune.render.report.figures.series import Palette, Style, best_series, left_out, looks
from tune.render.report.figures.style import (
    AXIS,
    ReportFigure,
    even_ticks,
    marker_spacing,
    panels,
    whole_numbers,
)

MOST_CURVES = 12
FIT = ("tau", "tau_bound", "tau_low", "tau_high", "tau_amplitude", "amplitude_low", "amplitude_high")

Keys = dict[CellResults, tuple[str, Style]]
"""Each cell's name in the legend, and its style."""


def draw(sweep: SweepResults, palette: Palette) -> Iterator[ReportFigure]:
    for growing in (False, True):
        yield from _draw(
            sweep, palette, [c for c in palette.cells if c.has_mean_curve and c.growing == growing]
        )


def _draw(sweep: SweepResults, palette: Palette, cells: list[CellResults]) -> Iterator[ReportFigure]:
    """Draw the figures of cells with one kind of labels."""
    best, omitted = best_series(palette.each(cells), MOST_CURVES)
    keys = {series.cells[0]: (series.label, style) for series, style in zip(best, looks(best), strict=True)}
    means = {cell: run_curves(sweep.store, cell, "mean_curve") for cell in keys}
    curves = {cell: curve for cell, curve in means.items() if curve is not None}
    if not curves:
        return
    omitted += left_out((s for s in best if s.cells[0] not in curves), "for want of stored scores")
    yield _along(sweep, curves, keys, omitted)
    fitted = [cell for cell in curves if cell.fits_decay and curves[cell].shape[2] >= 3]
    if fits := dict(zip(fitted, decays(sweep.store, fitted, sweep.rows), strict=True)):
        omitted += left_out((keys[cell][0] for cell in curves if cell not in fits), "with no fit")
        yield _fits(curves, fits, keys, omitted)
        yield _against_length(palette, fits, omitted)


def _along(sweep: SweepResults, curves: dict[CellResults, Array], keys: Keys, omitted: str) -> ReportFigure:
    figure, both = panels(1, 2, 2.9, sharey=True)
    growing = any(cell.growing for cell in curves)
    for number, (cell, mean) in enumerate(curves.items()):
        style = keys[cell][1]
        scored = np.flatnonzero(np.isfinite(mean[0, 0]))
        t = (scored + 1) * (cell.settings["eval_ways"] if growing else 1)
        for axes, runs in zip(both, (mean, run_curves(sweep.store, cell, "first_curve")), strict=True):
            assert runs is not None
            runs = runs[..., scored]
            centre = runs.mean((0, 1))
            axes.plot(t, centre, **style, markevery=marker_spacing(number, len(t)))
            if len(runs) > 1 or runs.shape[1] > 1:
                by_seed = len(runs) > 1
                half = (
                    runs.mean(1).std(0, ddof=1) if by_seed else runs[0].std(0, ddof=1) / runs.shape[1] ** 0.5
                )
                axes.fill_between(t, centre - half, centre + half, color=style["color"], alpha=0.15, lw=0)
    for axes, title in zip(both, ("Mean over the tasks so far", "The first task"), strict=True):
        _sequence_axes(axes, curves)
        axes.set_title(title)
    both[0].set_ylabel("Accuracy (%)")
    figure.add_legend(*zip(*map(keys.__getitem__, curves), strict=True))
    caption = (
        "Test accuracy as tasks are learned in turn. A band is one standard deviation over seeds or, with "
        "one seed, one standard error over its sequences. The grey line is chance."
    )
    title = "Accuracy against the classes seen" if growing else "Accuracy along the sequence"
    name = "accuracy-against-classes" if growing else "accuracy-along-sequence"
    return ReportFigure(name, title, caption + omitted, figure)


def _fits(
    curves: dict[CellResults, Array], fits: dict[CellResults, dict[str, Any]], keys: Keys, omitted: str
) -> ReportFigure:
    figure, (axes,) = panels(1, 1, 3.1)
    names = []
    for cell, fit in fits.items():
        name, style = keys[cell]
        observed = curves[cell].mean((0, 1))
        t = np.arange(1.0, len(observed) + 1)
        axes.plot(t, observed, **style)[0].set(linestyle="", markersize=4 if len(t) < 50 else 2.5)
        if fit["tau"] > 0:
            fitted = decay_curve(t, fit["tau_amplitude"], fit["tau"], 100 / cell.settings["eval_ways"])
            axes.plot(t, fitted, **style)[0].set(marker="")
        tau = tau_text(fit["tau"], fit["tau_bound"])
        lack = "nothing learned" if fit["tau_amplitude"] < LEAST_AMPLITUDE else "no decay"
        names.append(f"{name}: " + (f"tau {tau}" if tau else lack))
    _sequence_axes(axes, fits)
    axes.set_ylabel("Mean accuracy (%)")
    figure.add_legend(names, [keys[cell][1] for cell in fits])
    caption = "Points are the mean over seeds and sequences, and lines the exponential decay fitted to them."
    return ReportFigure("decay-fits", "Decay fits", caption + omitted, figure)


def _against_length(palette: Palette, fits: dict[CellResults, dict[str, Any]], omitted: str) -> ReportFigure:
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
    varying = [key for key in values_of(cells[0] for cells in series.values()) if key != "length"]
    lines = [palette.series(cells, varying) for cells in series.values()]
    for cells, style in zip(series.values(), looks(lines), strict=True):
        cells.sort(key=lambda cell: cell.settings.get("length", 0))
        x = np.array([places[cell] for cell in cells])
        tau, bound, low, high, amplitude, least, most = np.array(
            [[fits[cell].get(name, np.nan) for name in FIT] for cell in cells], dtype=float
        ).T
        ceiling = np.array([10.0 * cell.settings["eval_length"] for cell in cells])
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
        even_ticks(axes, [str(length or "random") for length in lengths], 2.8)
        axes.set(xlabel="Meta-training length L", ylabel=name)
    low, high = left.yaxis.get_data_interval()
    if 0 < 20 * low < high:
        left.set_yscale("log")
    else:
        left.set_ylim(bottom=0)
    right.set_ylim(0, 1.05 * right.get_ylim()[1])
    if len(series) > 1:
        figure.add_legend([line.name for line in lines], looks(lines))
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
    axes.xaxis.set_major_locator(whole_numbers())

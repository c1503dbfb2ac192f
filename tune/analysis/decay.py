"""A cell's tau: the fit to its pooled curve, and a bootstrap over its seeds and its evaluation sequences."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from seqml.protocols.metrics import FASTEST_TAU, Array, Decay, fit_decays
from tune.analysis.cell_results import CellResults
from tune.analysis.frames import Row
from tune.storage.store import Store

Key = TypeVar("Key")

RESAMPLES = 1000
DECAY = ("tau", "tau_bound", "tau_amplitude", "tau_rmse")
POOLED = (*DECAY, *(f"val_{name}" for name in DECAY))
COLUMNS: dict[str, Any] = {
    **{"cell": int, "name": str, "n": int, "runs": "Int64"},
    **dict.fromkeys(("tau", "tau_bound", "tau_low", "tau_high", "tau_amplitude"), float),
    **dict.fromkeys(("amplitude_low", "amplitude_high", "tau_rmse"), float),
}


def run_curves(store: Store, cell: CellResults, name: str) -> Array | None:
    """Return an array of shape (seeds, runs, tasks), or None if the store was copied without its scores."""
    seeds = []
    for result in cell.done.values():
        if not (runs := store.attachment(result, "scores.json").get("runs")):
            return None
        seeds.append(np.array([run[name] for run in runs], float))
    return np.array(seeds) if seeds else None


def intervals(curves: Array, ways: int) -> dict[str, float]:
    """Return 95% percentile intervals. An end that is too slow to measure is infinite, and one too fast is 0.

    Every seed met the same sequences, so a resample is some seeds crossed with some sequences.
    """
    seeds, runs, _ = curves.shape
    if seeds * runs < 2:
        return {}
    rng = np.random.default_rng(0)
    shares = [rng.multinomial(n, np.full(n, 1 / n), RESAMPLES) / n for n in (seeds, runs)]
    fits = fit_decays(np.einsum("bs,br,srt->bt", *shares, curves, optimize=True), ways)
    if fits[0].amplitude is None:
        return {}
    # Resamples are noisier than the curve, so they are not checked for being decays.
    # A resample in which nothing was learned has no tau, and counts against both ends.
    taus = np.array([fit.tau or {None: np.nan, FASTEST_TAU: 0.0}.get(fit.bound, np.inf) for fit in fits])
    low, high = np.quantile([fit.amplitude or 0.0 for fit in fits], [0.025, 0.975]).tolist()
    return {
        "tau_low": np.quantile(np.where(np.isnan(taus), 0, taus), 0.025, method="lower"),
        "tau_high": np.quantile(np.where(np.isnan(taus), np.inf, taus), 0.975, method="higher"),
        "amplitude_low": low,
        "amplitude_high": high,
    }


def decays(
    store: Store, cells: Sequence[CellResults], summary: Sequence[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    for cell in cells:
        if cell.fits_decay and cell.done:
            row = summary[cell.number] | {"cell": cell.number, "name": cell.name}
            if (curves := run_curves(store, cell, "mean_curve")) is not None:
                row["runs"] = curves.shape[1]
                if pd.notna(row["tau_amplitude"]):
                    row |= intervals(curves, cell.settings["eval_ways"])
                if pd.isna(row["tau"]) and pd.isna(row["tau_bound"]):
                    row |= {"tau_low": np.nan, "tau_high": np.nan}
            yield row


def _fits(curves: Mapping[Key, tuple[Any, int]]) -> dict[Key, Decay]:
    """Fit each curve, given with its ways. Those of one shape are fitted together, which is far quicker."""
    batches = defaultdict(list)
    for key, (curve, ways) in curves.items():
        batches[len(curve), ways].append(key)
    return {
        key: fit.checked(curves[key][0])
        for (_, ways), keys in batches.items()
        for key, fit in zip(keys, fit_decays(np.array([curves[key][0] for key in keys]), ways), strict=True)
    }


def add_decays(cells: list[CellResults], summary: list[Row]) -> None:
    """Add each cell's decay to the summary: that of its curve averaged over seeds."""
    curves = {}
    for cell in cells:
        done = list(cell.done.values())
        if len(done) == 1:
            summary[cell.number] |= {name: done[0].metrics.get(name) for name in POOLED}
        elif done:
            for prefix in done[0].mean_curves:
                curve = np.mean([result.mean_curves[prefix] for result in done], axis=0)
                curves[cell.number, prefix] = curve, cell.settings["eval_ways"]
    for (number, prefix), fit in _fits(curves).items():
        summary[number] |= fit.figures(prefix)

"""How sure a cell's tau is: a bootstrap over its seeds and its evaluation sequences."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from seqml.metrics import FASTEST_TAU, Array, fit_decays
from tune.analysis.outcomes import Outcome
from tune.store import Store

RESAMPLES = 1000
COLUMNS: dict[str, Any] = {
    **{"cell": int, "name": str, "n": int, "runs": "Int64"},
    **dict.fromkeys(("tau", "tau_bound", "tau_low", "tau_high", "tau_amplitude"), float),
    **dict.fromkeys(("amplitude_low", "amplitude_high", "tau_rmse"), float),
}


def run_curves(store: Store, cell: Outcome, name: str) -> Array | None:
    """(seeds, runs, tasks), or None if the store was copied without its scores."""
    seeds = []
    for result in cell.done.values():
        if not (runs := store.attachment(result, "scores.json").get("runs")):
            return None
        seeds.append(np.array([run[name] for run in runs]))
    return np.array(seeds) if seeds else None


def intervals(curves: Array, ways: int) -> dict[str, float]:
    """95% percentile intervals. An end that is too slow to measure is infinite, and one too fast is 0.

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
    store: Store, cells: Sequence[Outcome], summary: Sequence[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    for cell in cells:
        if cell.protocol == "tasks" and cell.done:
            row = summary[cell.number] | {"cell": cell.number, "name": cell.name}
            if (curves := run_curves(store, cell, "mean_curve")) is not None:
                row |= {"runs": curves.shape[1], **intervals(curves, cell.settings["ways"])}
            yield row

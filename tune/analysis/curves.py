"""A sweep's training curves as one tidy DataFrame."""

import pandas as pd

from seqml.runtime.curve_points import frame
from tune.analysis.sweep_results import SweepResults
from tune.records.results import StoredResult


def curves(sweep: SweepResults) -> pd.DataFrame:
    """Return the curves of the results that the sweep reports.

    A diverged trial has its points up to the divergence.
    """
    trials = sweep.trials[sweep.trials["status"].isin(["done", "diverged"])]
    searched = [name for name in ("cell", "point", "reported", "steps") if name in trials]
    searched = [name for name in searched if name not in sweep.manifest.varied]
    results = (
        StoredResult(trial_id, checksum=sweep.checksums[row]) for row, trial_id in trials["trial_id"].items()
    )
    return frame(
        trials[["trial_id", "variant", *sweep.manifest.varied, "seed", *searched]],
        (sweep.store.attachment(result, "curves.json") for result in results),
    )

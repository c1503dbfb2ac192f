"""A search of 27 points with successive halving, against the full search: CPU time, and the chosen points.

SEQML_DATA=DIR python -m benchmarks.halving    # needs Omniglot and CIFAR-FS; about 35 minutes

The real controller runs the trials in this process, without Ray or a report, and each search has a new store.
"""

import contextlib
import io
import tempfile
import time
from typing import Any
from unittest.mock import patch

import torch

import tune
from tests.tune.sweeps import run_here

TRIAL = {
    **{"protocol": "domains", "domains": ["omniglot", "cifar-fs"], "image_size": 28, "depth": 3},
    **{"filters": 16, "queries": 5, "meta_batch": 1, "steps": 324, "eval_tasks": 40},
}
SPACE = {
    "lr": {"low": 1e-5, "high": 0.1, "log": True},
    "weight_decay": {"low": 1e-6, "high": 0.1, "log": True},
}
HALVINGS = [{"min_steps": steps, "factor": 3} for steps in (12, 36)]
SAMPLER_SEEDS, FRESH_SEEDS = (0, 1, 2), [10, 11, 12]


def run(**sections: Any) -> tuple[dict[str, Any], float]:
    """The sweep's one row, and its CPU time."""
    with (
        tempfile.TemporaryDirectory() as out,
        patch("tune.execution.trial_queue.run_on_ray", run_here),
        patch("tune.execution.controller.write_report"),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        began = time.process_time()
        [row] = tune.sweep({"name": "halving", **sections}, out).summary.to_dict("records")
        return row, time.process_time() - began


def search(seed: int, halving: Any) -> float:
    """Prints the chosen point with its test ACC on fresh seeds. Those are not in the time that it returns."""
    row, seconds = run(trial=TRIAL, search={"space": SPACE, "trials": 27, "seed": seed, "halving": halving})
    chosen = {key: row[key] for key in SPACE}
    fresh, _ = run(trial=TRIAL | chosen, seeds=FRESH_SEEDS)
    print(
        f"sampler seed {seed}, halving {halving}: {seconds:.1f} s, {chosen}, "
        f"val_acc {row['val_acc_mean']:.2f}, ACC {fresh['acc_mean']:.2f} ± {fresh['acc_std']:.2f}",
        flush=True,
    )
    return seconds


def warm_up() -> None:
    """Imports and decoding are no search's cost."""
    torch.set_num_threads(1)
    run(trial=TRIAL | {"steps": 2, "eval_tasks": 1}, search={"space": SPACE, "trials": 1})


if __name__ == "__main__":
    warm_up()
    for seed in SAMPLER_SEEDS:
        full = search(seed, "none")
        for halving in HALVINGS:
            print(f"  {full / search(seed, halving):.2f}x", flush=True)

"""What a sweep gains by reusing training: its CPU time against that of computing each trial alone.

    SEQML_DATA=DIR python -m benchmarks.reuse [evaluation] [orders] [steps] [nothing]    # about 10 minutes

It needs Omniglot, CIFAR-FS, GTSRB and CUB. The real controller runs in this process, without Ray or a report.
Each trial is also computed alone, just before or after, so that the machine's drift affects both alike.
"""

import contextlib
import io
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path
from unittest.mock import patch

import tune
from seqml.runtime.checkpoints import Checkpoints
from seqml.runtime.trial import run_trial
from tests.tune.sweeps import counting_steps

FOUR = ["cifar-fs", "omniglot", "gtsrb", "cub"]
SMALL = {"image_size": 28, "depth": 3, "filters": 16, "queries": 5, "meta_batch": 1}
DOMAINS = SMALL | {"protocol": "domains", "domains": FOUR, "steps": 300, "eval_tasks": 100}
TASKS = SMALL | {"shots": 5, "length": 3, "steps": 100, "eval_length": 10, "eval_runs": 2}


def measure(out, trial, **sections):
    """Runs the sweep, and says what it cost."""
    seconds, steps = Counter(), Counter()

    def compute(who, job, checkpoints=None):
        began = time.process_time()
        with counting_steps() as taken:
            result = run_trial(job.config, job.seed, job.datasets, checkpoints=checkpoints)
        seconds[who] += time.process_time() - began
        steps[who] += len(taken)
        return result

    def run(queue, resources, launch):
        began = time.process_time()
        for number, job in enumerate(iter(queue.take, None)):
            save, share = partial(queue.saved, job), partial(queue.staged, job)
            saving = Checkpoints(60, save, queue.note, stages=queue.stages(job), share=share)
            turns = [("alone", None), ("swept", saving)][:: 1 if number % 2 else -1]
            found = {who: compute(who, job, checkpoints) for who, checkpoints in turns}
            alone, swept = (
                (r.metrics, r.scores, r.curves, r.weights) for r in map(found.get, ("alone", "swept"))
            )
            assert alone == swept and found["swept"].status == "done"
            queue.finished(job, found["swept"])
        seconds["sweep"] = time.process_time() - began - seconds["alone"]

    with (
        patch("tune.execution.trial_queue.run_on_ray", run),
        patch("tune.execution.controller.write_report"),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        tune.sweep({"trial": trial, **sections}, out)
    size = sum(path.stat().st_size for path in Path(out).glob("stages/*/*"))
    return (
        f"{steps['swept']:,} of {steps['alone']:,} steps, "
        f"{seconds['sweep']:.1f} of {seconds['alone']:.1f} s: "
        f"{seconds['alone'] / seconds['sweep']:.3f}x, with the same bits; the stages take {size / 1e6:.1f} MB"
    )


def evaluation(out):
    measure(out, DOMAINS | {"method": "er"})
    return measure(out, DOMAINS | {"method": "er", "eval_shots": 1, "eval_tasks": 200, "forward": True})


def orders(out):
    return measure(out, DOMAINS, grid={"domains": {"permutations": FOUR}})


def steps(out):
    measure(out, TASKS)
    return measure(out, TASKS | {"steps": 2 * TASKS["steps"]})


def nothing(out):
    return measure(out, DOMAINS, seeds=8)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (evaluation, orders, steps, nothing)}
    with tempfile.TemporaryDirectory() as folder:
        measure(folder, DOMAINS | {"steps": 2})  # imports and decoding are neither side's cost
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: {parts[name](folder)}", flush=True)

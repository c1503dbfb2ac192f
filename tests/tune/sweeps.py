"""Tiny sweeps, and a runner that stands in for Ray."""

import json
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

from seqml.protocols.metrics import mean_curve, of_split
from seqml.runtime.provenance import provenance as origin
from seqml.runtime.result import Result
from tune.storage import files

SMALL = {"image_size": 8, "depth": 2, "filters": 4, "shots": 1, "queries": 2, "steps": 2, "meta_batch": 1}
ANY_INNER = SMALL | {
    "protocol": "tasks",
    "dataset": "synthetic-shapes",
    "length": 2,
    "eval_length": 4,
    "eval_runs": 2,
}
TASKS = ANY_INNER | {"inner_steps": 1}
DOMAINS = SMALL | {
    "protocol": "domains",
    "domains": ["synthetic-shapes", "synthetic-colours"],
    "eval_tasks": 4,
}
NOISE = (0.0, 0.3, -0.2, 0.1)


def sweep_of(trial=DOMAINS, **sections):
    return {"name": "s", "trial": trial, **sections}


def stored(out, trial_id, name="result.json"):
    return json.loads((out / "trials" / trial_id / name).read_text())


def rewrite(out, trial_id, change):
    """Store the result as if it had been made so."""
    record = stored(out, trial_id)
    change(record)
    (out / "trials" / trial_id / "result.json").write_bytes(files.encode_checked(record))


def real(job):
    from seqml.runtime.trial import run_trial

    return run_trial(job.config, job.seed, job.datasets)


def scripted(job, matrix=((60.0,), (50.0, 70.0)), status="done", **provenance):
    """A result with a matrix that the test chooses."""
    common = {
        "trial_id": job.trial_id,
        "status": status,
        "config": job.config.nested(),
        "seed": job.seed,
        "provenance": origin(job.config, job.datasets, "cpu", 1) | provenance,
        "seconds": 1.0,
    }
    if status != "done":
        return Result(**common, error="it broke")
    tasks = job.config.protocol == "tasks"
    scores = {"matrix": matrix, "val_matrix": matrix}
    if tasks:
        scores |= {"mean_curve": mean_curve(matrix), "val_mean_curve": mean_curve(matrix)}
    ways = job.config.eval_ways if tasks and job.config.fits_decay else None
    metrics = of_split(scores, "test", ways=ways, domains=getattr(job.config, "domains", ()))
    metrics |= {f"val_{name}": value for name, value in metrics.items()}
    return Result(**common, metrics=metrics, scores=scores, weights=b"weights")


class Runner:
    """Runs a trial queue's jobs one by one with `trial`, and remembers them."""

    def __init__(self):
        self.trial = scripted
        self.jobs = []
        self.starts = 0

    def __call__(self, queue, resources, launch):
        self.starts += 1
        self.resources = resources
        while queue.remaining():
            if job := queue.take():
                self.jobs.append(job)
                queue.progressed(job, 0.0)
                queue.finished(job, self.trial(job))


def scoring(acc, bwt=lambda settings: -5.0):
    """A trial with these figures, plus an offset that its seed gives every cell, and a little noise."""

    def trial(job):
        settings = job.config.flat()
        level = acc(settings)
        if level is None:
            return scripted(job, status="failed")
        level += 10 * job.seed + NOISE[job.seed] * (level % 7)
        if settings.get("method") == "joint":
            return scripted(job, [[level, level]])
        return scripted(job, [[level - bwt(settings)], [level, level]])

    return trial


@contextmanager
def counting_steps():
    """Gives a list that gets an entry for each training step of a built-in protocol."""
    from seqml.protocols.domains.loop import Domains
    from seqml.protocols.tasks.loop import Tasks

    taken = []

    def counted(step):
        return lambda protocol: taken.append(None) or step(protocol)

    with (
        patch.object(Domains, "step", counted(Domains.step)),
        patch.object(Tasks, "step", counted(Tasks.step)),
    ):
        yield taken


def run_here(queue, resources, launch):
    """Stands in for Ray with real trials, which save checkpoints and go on from them."""
    from seqml.runtime.checkpoints import Checkpoints
    from seqml.runtime.trial import run_trial

    while job := queue.take():
        save = partial(queue.saved, job)
        checkpoints = Checkpoints(
            launch.checkpoint_seconds,
            save,
            queue.note,
            queue.checkpoint(job),
            stages=queue.stages(job),
            share=partial(queue.staged, job),
        )
        queue.finished(job, run_trial(job.config, job.seed, job.datasets, checkpoints=checkpoints))

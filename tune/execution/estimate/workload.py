"""The trials that a sweep has still to run, with its searches played out to their ends."""

import random
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from seqml.runtime.timing import shape
from tune.execution.estimate.pilots import Shape
from tune.execution.pending import Pending
from tune.records.jobs import Job
from tune.records.metrics import signed
from tune.records.results import StoredResult

PLAYING_SECONDS = 20.0
"""How long searches may take to propose their points. `Pending.later` then counts the rest."""


@dataclass(frozen=True, eq=False)
class Trial:
    job: Job
    shape: Shape
    search: int | None
    """The number of its cell, if that is searched."""
    wave: int
    """It waits for its search's earlier waves. Past the first, it stands for a trial yet to be chosen."""


def workload(pending: Pending) -> list[Trial]:
    """In the order of the sweep's queue. This uses up `pending`, which is told of made-up results."""
    shapes: dict[str, Shape] = {}
    by_config: dict[int, Shape] = {}

    def trial(job: Job, search: int | None, wave: int) -> Trial:
        if id(job.config) not in by_config:
            name = pending.name(job).removesuffix(f"seed={job.seed}").strip() or "the only cell"
            by_config[id(job.config)] = shapes.setdefault(shape(job.config, job.datasets), Shape(job, name))
        own = by_config[id(job.config)]
        own.trials += 1
        own.job = max(own.job, job, key=_steps)  # its pilot can take the most steps
        return Trial(job, own, search, wave)

    cells = {job.trial_id: number for number, search in pending.searches.items() for job in search.jobs()}
    trials = [trial(job, cells.get(job.trial_id), 0) for job in pending.release()]
    playing = deque(each for each in trials if each.search is not None)
    deadline = time.monotonic() + PLAYING_SECONDS
    objectives = [signed(name) for search in pending.searches.values() for name in search.search.maximize]
    while playing and pending.later() and time.monotonic() < deadline:
        ended = playing.popleft()
        # The longest trial wins, so a search of `steps` is drawn to the dearest.
        metrics = {name: float(sign * _steps(ended.job)) for name, sign in objectives}
        pending.ended(ended.job, StoredResult(ended.job.trial_id, "done", metrics=metrics))
        new = [trial(job, ended.search, ended.wave + 1) for job in pending.release()]
        trials += new
        playing += new
    return trials


def shapes_of(trials: Iterable[Trial]) -> list[Shape]:
    """Shuffled, so that those which are timed are a fair sample if the time runs out."""
    shapes = list(dict.fromkeys(trial.shape for trial in trials))
    random.Random(0).shuffle(shapes)
    return shapes


def _steps(job: Job) -> int:
    return getattr(job.config, "steps", 0)

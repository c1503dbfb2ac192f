"""Groups a sweep's trials by shape, and hands the runner a pilot of each in their place."""

import json
import random
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from seqml.config.keys import DATA
from seqml.runtime.result import Result
from seqml.runtime.stages import StoredStages
from seqml.runtime.timing import Timing, steps_of
from tune.execution.pending import Pending
from tune.records.jobs import Claim, Job
from tune.records.wording import duration, printable

STARTING_SECONDS, PILOT_SECONDS = 300.0, 600.0
"""How long pilots are started for, and how long one may run."""


@dataclass(eq=False)
class Shape:
    """Trials whose steps and evaluations cost alike. The last has the most steps, and is the pilot."""

    jobs: list[Job]
    name: str
    timing: Timing | None = None
    fault: str | None = None


def shapes_of(pending: Pending) -> list[Shape]:
    """Return them shuffled, so that those which are timed are a fair sample if the time runs out."""
    groups: dict[str, list[Job]] = {}
    for job in sorted(pending.release(), key=lambda job: steps_of(job.config)):
        groups.setdefault(_shape_key(job), []).append(job)
    shapes = []
    for jobs in groups.values():
        name = pending.name(jobs[-1]).removesuffix(f"seed={jobs[-1].seed}").strip()
        shapes.append(Shape(jobs, name or "the only cell"))
    random.Random(0).shuffle(shapes)
    return shapes


def _shape_key(job: Job) -> str:
    """Return what the trials of one shape share.

    Of a built-in rate or weight it matters only whether it is 0. A user's option may mean anything.
    """
    settings, sources = job.config.flat(), job.config.plugins.sources
    for key, value in settings.items():
        if key == "steps" and isinstance(value, int) and not settings.get("domain_steps"):
            settings[key] = value > 0
        elif key in DATA and isinstance(value, list):
            settings[key] = sorted(value)
        elif isinstance(value, float) and sources.keys().isdisjoint(["protocol", key.partition(".")[0]]):
            settings[key] = bool(value)
    return json.dumps([settings, dict(sources)], sort_keys=True)


class PilotQueue:
    """The runner's `JobQueue`. Workers slow each other, so those that the sweep would use repeat a pilot."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self._waiting, self._trials = list(shapes), sum(len(shape.jobs) for shape in shapes)
        self._shapes, self._ended, self._began = len(shapes), 0, time.monotonic()
        self._started: dict[Shape, float] = {}
        """When each shape that has neither a timing nor a fault yet was first handed out."""
        self._running: dict[Job, Shape] = {}
        self.start_up: float | None = None
        """The seconds until a worker was ready, and had its data."""

    def remaining(self) -> int:
        if self.start_up is not None and time.monotonic() - self._began - self.start_up > STARTING_SECONDS:
            self._waiting.clear()
        return self._trials - len(self._running) if self._waiting or self._started else 0

    def take(self) -> Job | None:
        if not self.remaining():
            return None
        shape = self._waiting.pop() if self._waiting else next(reversed(self._started))
        self._started.setdefault(shape, time.monotonic())
        self._running[job := replace(shape.jobs[-1], pilot=True)] = shape
        return job

    def wants(self, job: Job) -> bool:
        started = self._started.get(self._running[job])
        return started is not None and time.monotonic() - started < PILOT_SECONDS

    def withdraw(self, job: Job) -> None:
        self._end(job, None, f"did not end within {duration(PILOT_SECONDS)}")

    def finished(self, job: Job, result: Result) -> None:
        if self.start_up is None:
            self.start_up = max(0.0, time.monotonic() - self._began - result.seconds)
        self._end(job, result.scores.get("timing"), f"failed: {result.error}")

    def _end(self, job: Job, timing: Timing | None, fault: str) -> None:
        """Record the shape's timing or fault, if this is the first of its pilots to end."""
        shape = self._running.pop(job)
        if self._started.pop(shape, None) is not None:
            shape.timing, shape.fault = timing, None if timing else fault
            self._ended += 1
            self.note(f"[{self._ended}/{self._shapes}] {'timed' if timing else 'not timed'}  {shape.name}")

    def note(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    def lost(self, job: Job, cause: str) -> None:
        self.note(f"The pilot of {self._running[job].name} lost its worker: {cause}")

    def claim(self, claim: Claim) -> list[Claim]:
        return [claim]

    def stages(self, job: Job) -> StoredStages:
        return StoredStages()

    def _ignore(self, *_: object) -> None:
        """Do nothing: a pilot has no checkpoint to go on from, and nothing of it is kept."""

    checkpoint = progressed = saved = staged = printed = logged = _ignore

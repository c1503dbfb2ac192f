"""Hands pilots to the runner in place of a sweep's trials, and keeps their timings."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from pydantic import TypeAdapter

from seqml.runtime.result import Result
from seqml.runtime.stages import StoredStages
from seqml.runtime.timing import Timing
from tune.records.jobs import Claim, Job
from tune.records.wording import duration

LEAST_SECONDS, SHARE, MOST_SECONDS = 60.0, 0.02, 600.0
"""Pilots start for a minute, or for this share of the sweep's time, but never for over ten minutes."""
CUT_SECONDS = 600.0
"""A pilot that has run this long is ended."""


@dataclass(eq=False)
class Shape:
    """Trials that cost alike, and the one whose pilot stands for them."""

    job: Job
    name: str
    trials: int = 0
    timings: list[Timing] = field(default_factory=list)
    fault: str | None = None
    """Why its pilot gave no timing."""


class PilotQueue:
    """The runner's `JobQueue`. It stores nothing.

    Workers slow each other. So until every shape is timed, those that the sweep would keep busy repeat one.
    """

    def __init__(
        self, shapes: Sequence[Shape], seconds: Callable[[Shape], float], say: Callable[[str], None]
    ) -> None:
        """`seconds` gives the time of one trial of a shape that is timed."""
        self._waiting, self._seconds, self.note = deque(shapes), seconds, say
        self._shapes, self._trials = len(shapes), sum(shape.trials for shape in shapes)
        self._running: dict[Job, tuple[Shape, float]] = {}
        self._firsts: list[Job] = []
        self._trial_seconds: list[float] = []
        self._ended, self._workers, self._allowed = 0, 1, LEAST_SECONDS
        self._began = time.monotonic()
        self._ready: float | None = None
        self._sending: float | None = None

    @property
    def start_up(self) -> float:
        """The seconds until a worker was ready, and had its data."""
        return (self._ready or self._began) - self._began + (self._sending or 0.0)

    def remaining(self) -> int:
        if self._ready and time.monotonic() - self._ready > self._allowed:
            self._waiting.clear()
        return self._trials - len(self._running) if self._waiting or self._firsts else 0

    def take(self) -> Job | None:
        if not self.remaining():
            return None
        if self._waiting:
            shape = self._waiting.popleft()
            self._firsts.append(job := replace(shape.job, pilot=True))
        else:
            job = replace(first := self._firsts[len(self._running) % len(self._firsts)])
            shape = self._running[first][0]
        self._running[job] = shape, time.monotonic()
        self._ready = self._ready or time.monotonic()
        self._workers = max(self._workers, len(self._running))
        return job

    def withdraw(self, job: Job) -> bool:
        late = time.monotonic() - self._running[job][1] > CUT_SECONDS
        if over := late or not (self._firsts or self._waiting):
            self._end(job, f"did not end within {duration(CUT_SECONDS)}")
        return over

    def finished(self, job: Job, result: Result) -> None:
        shape, started = self._running[job]
        if result.status == "done":
            shape.timings.append(TypeAdapter(Timing).validate_python(result.scores))
            if self._sending is None:
                self._sending = max(0.0, time.monotonic() - started - result.seconds)
            self._trial_seconds.append(self._seconds(shape))
            whole = fmean(self._trial_seconds) * self._trials / self._workers
            self._allowed = min(max(LEAST_SECONDS, SHARE * whole), MOST_SECONDS)
        self._end(job, f"failed: {result.error}")

    def _end(self, job: Job, fault: str) -> None:
        shape, _ = self._running.pop(job)
        if job in self._firsts:
            self._firsts.remove(job)
            self._ended += 1
            shape.fault = fault
            self.note(
                f"[{self._ended}/{self._shapes}] {'timed' if shape.timings else 'not timed'}  {shape.name}"
            )
        if shape.timings:
            shape.fault = None

    def lost(self, job: Job, cause: str) -> None:
        self.note(f"The pilot of {self._running[job][0].name} lost its worker: {cause}")

    def claim(self, claim: Claim) -> list[Claim]:
        return [claim]

    def stages(self, job: Job) -> StoredStages:
        return StoredStages()

    def _ignore(self, *_: object) -> None:
        """A pilot has no checkpoint to go on from, and nothing of it is kept."""

    checkpoint = progressed = saved = staged = printed = logged = _ignore

"""Which job whose attempt was cut short runs again, when, and with how much of a GPU."""

from collections import Counter, deque
from typing import Generic, TypeVar

Job = TypeVar("Job")

ATTEMPTS = 3
"""How many workers a job may lose in a row, with no new checkpoint, before it counts as failed."""

MOST_SET_ASIDE = 8
"""With this many waiting to run alone, no new job starts until they have."""


class Retries(Generic[Job]):
    """Counts each job's deaths, and orders the jobs that wait for another attempt.

    Short of memory, Ray kills the newest worker, which need not be the greedy one. So a job never fails for
    lack of memory while others run: its last attempt waits until it can run alone. Likewise on a card that
    is full: the job's share of it doubles, and it goes before all others.
    """

    def __init__(self) -> None:
        self._deaths: Counter[Job] = Counter()
        self._running: set[Job] = set()
        self._again: deque[Job] = deque()
        self._aside: deque[Job] = deque()
        self._loners: set[Job] = set()
        self._shares: dict[Job, float] = {}
        self._draining = False

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def admits_new(self) -> bool:
        return not self._draining and self._running.isdisjoint(self._loners)

    @property
    def larger_share(self) -> float:
        """The most of a GPU that a waiting job has been promised, or 0. No job starts with any other."""
        return max(map(self._share, [*self._again, *self._aside]), default=0)

    def promised(self, share: float) -> int:
        """How many jobs, running or not, have this share."""
        return list(self._shares.values()).count(share)

    def first(self) -> Job | None:
        """A job that goes before any new one."""
        job = max(self._again, key=self._share, default=None)
        if job is not None:
            self._again.remove(job)
        return job

    def last(self) -> Job | None:
        """A job to run when no other can start."""
        if self._running or not self._aside:
            return None
        self._draining &= len(self._aside) > 1
        return self._aside.popleft()

    def started(self, job: Job) -> None:
        self._running.add(job)

    def saved(self, job: Job) -> None:
        del self._deaths[job]

    def ended(self, job: Job) -> None:
        del self._deaths[job]
        self._running.discard(job)
        self._loners.discard(job)
        self._shares.pop(job, None)

    def died(self, job: Job, *, for_memory: bool) -> bool:
        """Whether it will run again."""
        self._running.discard(job)
        self._deaths[job] += 1
        if for_memory and self._deaths[job] >= ATTEMPTS - 1 and job not in self._loners:
            self._loners.add(job)
        elif self._deaths[job] >= ATTEMPTS:
            return False
        self.put_back(job)
        return True

    def crowded(self, job: Job, share: float) -> float:
        """It has found no room with this share of a card. Gives its next: above a half, that is the whole."""
        self._shares[job] = 2 * share if share <= 0.25 else 1
        self.put_back(job)
        return self._shares[job]

    def put_back(self, job: Job) -> None:
        self._running.discard(job)
        (self._aside if job in self._loners else self._again).append(job)
        # No job is left aside for long with a larger share, which every other would get meanwhile.
        self._draining |= len(self._aside) >= MOST_SET_ASIDE or any(map(self._share, self._aside))

    def runs_alone(self, job: Job) -> bool:
        return job in self._loners

    def _share(self, job: Job) -> float:
        return self._shares.get(job, 0)

"""Which job whose worker has died runs again, and when."""

from collections import Counter, deque

ATTEMPTS = 3
"""How many workers a job may lose in a row, with no new checkpoint, before it counts as failed."""

MOST_SET_ASIDE = 8
"""With this many waiting to run alone, no new job starts until they have."""


class Retries:
    """Jobs are numbers here.

    Short of memory, Ray kills the newest worker, which need not be the greedy one. So a job never fails for
    lack of memory while others run: its last attempt waits until it can run alone.
    """

    def __init__(self) -> None:
        self._deaths: Counter[int] = Counter()
        self._running: set[int] = set()
        self._again: deque[int] = deque()
        self._aside: deque[int] = deque()
        self._loners: set[int] = set()
        self._draining = False

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def admits_new(self) -> bool:
        return not self._draining and self._running.isdisjoint(self._loners)

    def first(self) -> int | None:
        """A job that goes before any new one."""
        return self._again.popleft() if self._again else None

    def last(self) -> int | None:
        """A job to run when no other can start."""
        if self._running or not self._aside:
            return None
        self._draining &= len(self._aside) > 1
        return self._aside.popleft()

    def started(self, job: int) -> None:
        self._running.add(job)

    def saved(self, job: int) -> None:
        del self._deaths[job]

    def ended(self, job: int) -> None:
        del self._deaths[job]
        self._running.discard(job)
        self._loners.discard(job)

    def died(self, job: int, *, for_memory: bool) -> bool:
        """Whether it will run again."""
        self._running.discard(job)
        self._deaths[job] += 1
        if for_memory and self._deaths[job] >= ATTEMPTS - 1 and job not in self._loners:
            self._loners.add(job)
        elif self._deaths[job] >= ATTEMPTS:
            return False
        (self._aside if job in self._loners else self._again).append(job)
        self._draining |= len(self._aside) >= MOST_SET_ASIDE
        return True

    def runs_alone(self, job: int) -> bool:
        return job in self._loners

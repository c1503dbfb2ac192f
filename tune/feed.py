"""Hands an agenda's jobs to the runner, and stores what comes back."""

import time
from collections import deque

from filelock import BaseFileLock

from seqml.identity import code_hash
from seqml.result import Result
from tune.jobs import Agenda, Feed, Job, Launch, Resources
from tune.progress import Progress
from tune.store import FINISHED, Record, Store
from tune.sweepfolder import SweepFolder

POLL_SECONDS = 0.5


def run_on_ray(feed: Feed, resources: Resources) -> None:
    from tune.runner import run

    run(feed, resources)


def run_agenda(
    agenda: Agenda,
    store: Store,
    folder: SweepFolder,
    progress: Progress,
    resources: Resources,
    launch: Launch,
) -> None:
    """Ray starts only if there is a trial for it."""
    with StoreFeed(agenda, store, launch.stale, progress) as feed:
        if feed.wait_for_work():
            run_on_ray(feed, resources)


class StoreFeed:
    """The runner's `Feed`. It holds a trial's lock from offering it until its result is stored."""

    def __init__(self, agenda: Agenda, store: Store, stale: str | None, progress: Progress) -> None:
        self._agenda = agenda
        self._queue = deque(agenda.release())
        self._store = store
        self._required_code = code_hash() if stale == "rerun" else None
        self._progress = progress
        self._locks: dict[str, BaseFileLock] = {}

    def __enter__(self) -> "StoreFeed":
        return self

    def __exit__(self, *_: object) -> None:
        for trial_id in list(self._locks):
            self._locks.pop(trial_id).release()

    def wait_for_work(self) -> bool:
        """Whether a runner is needed: other sweeps may be running all that is left."""
        while self._queue and not self._claim_first():
            if self._queue:
                self._progress.waiting()
                time.sleep(POLL_SECONDS)
        return bool(self._queue)

    def remaining(self) -> int:
        return len(self._queue) + self._agenda.later()

    def take(self) -> Job | None:
        return self._queue.popleft() if self._claim_first() else None

    def progressed(self, job: Job, fraction: float) -> None:
        self._progress.advanced(job, fraction)

    def finished(self, job: Job, result: Result) -> None:
        record = self._store.save(result)
        self._locks.pop(job.trial_id).release()
        self._ended(job, record)

    def _ended(self, job: Job, record: Record, *, elsewhere: bool = False) -> None:
        self._progress.finished(job, record, elsewhere=elsewhere)
        self._agenda.ended(job, record)
        self._queue.extend(self._agenda.release())

    def _claim_first(self) -> bool:
        """Bring a job that is ours to run to the front of the queue, if there is one."""
        for _ in range(len(self._queue)):
            job = self._queue[0]
            if job.trial_id in self._locks:
                return True
            lock = self._store.lock(job.trial_id)
            if lock is None:
                self._queue.rotate(-1)
                continue
            self._locks[job.trial_id] = lock
            record = self._store.result(job.trial_id)
            if record is None or not self._will_do(record):
                return True
            self._locks.pop(job.trial_id).release()
            self._ended(self._queue.popleft(), record, elsewhere=True)
        return False

    def _will_do(self, record: Record) -> bool:
        return record["status"] in FINISHED and self._required_code in (
            None,
            record["provenance"].get("code"),
        )

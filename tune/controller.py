"""Run what a plan needs and the store lacks."""

import time
from collections import deque

from filelock import BaseFileLock

from seqml.errors import InputError
from seqml.identity import code_hash
from seqml.result import Result
from tune.jobs import Feed, Job, Resources
from tune.plan import Plan
from tune.progress import Progress
from tune.stock import take_stock
from tune.store import FINISHED, Record, Store
from tune.tables import Tables, write_tables
from tune.text import count

POLL_SECONDS = 0.5


def run_on_ray(feed: Feed, resources: Resources) -> None:
    from tune.runner import run

    run(feed, resources)


def run_sweep(plan: Plan, store: Store, stale: str | None = None) -> Tables:
    """Bring the store up to the plan. The tables are written however the run ends."""
    if stale not in (None, "reuse", "rerun"):
        raise InputError(f"stale must be 'reuse' or 'rerun', not {stale!r}")
    stock = take_stock(plan, store)
    if stock.stale and stale is None:
        raise InputError(
            f"The store has {count(len(stock.stale), 'trial')} of this sweep from other seqml code. Add "
            "--stale reuse to use them, or --stale rerun to compute them again (the old ones are kept)."
        )
    again = stock.stale if stale == "rerun" else []
    for job in again:
        del stock.finished[job.trial_id]
    jobs = stock.missing + again
    folder = store.sweep(plan.file.name)
    with folder.locked():
        if jobs:
            store.check_writable()
        manifest = plan.manifest()
        folder.begin(plan.file.document, manifest, superseding=bool(again))
        try:
            with Progress(plan, len(jobs)) as progress, Controller(jobs, store, stale, progress) as feed:
                if feed.wait_for_work():
                    run_on_ray(feed, plan.file.resources)
        finally:
            tables = write_tables(store, manifest, stock.finished)
    return tables


class Controller:
    """The runner's `Feed`. It holds a trial's lock from offering it until its result is stored."""

    def __init__(self, jobs: list[Job], store: Store, stale: str | None, progress: Progress) -> None:
        self._queue = deque(jobs)
        self._store = store
        self._required_code = code_hash() if stale == "rerun" else None
        self._progress = progress
        self._locks: dict[str, BaseFileLock] = {}

    def __enter__(self) -> "Controller":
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
        return len(self._queue)

    def take(self) -> Job | None:
        return self._queue.popleft() if self._claim_first() else None

    def progressed(self, job: Job, fraction: float) -> None:
        self._progress.advanced(job, fraction)

    def finished(self, job: Job, result: Result) -> None:
        record = self._store.save(result)
        self._locks.pop(job.trial_id).release()
        self._progress.finished(job, record)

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
            self._progress.finished(self._queue.popleft(), record, elsewhere=True)
        return False

    def _will_do(self, record: Record) -> bool:
        return record["status"] in FINISHED and self._required_code in (
            None,
            record["provenance"].get("code"),
        )

"""Stores checkpoints on a thread of its own, so that no result and no new job waits for them."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tune.execution.ray.channel import Ticket
from tune.execution.ray.driver_process import DriverProcess
from tune.records.jobs import Job, JobQueue, Launch

LAG_SECONDS = 5.0
"""A checkpoint that waits for longer than this, and than their interval, shows that the store is slow."""

SLOW_STORE = (
    "Checkpoints come faster than the store takes them, so some are left out, and an interruption may lose "
    "more than --checkpoint-seconds of a trial's work"
)


class CheckpointWriter:
    """Writes each job's latest checkpoint, taking the jobs in turn."""

    def __init__(self, queue: JobQueue, driver: DriverProcess, launch: Launch) -> None:
        self._queue, self._driver = queue, driver
        self._patience = max(LAG_SECONDS, launch.checkpoint_seconds)
        self._waiting: dict[Job, tuple[Ticket, float]] = {}
        """Each job's ticket, and since when the job has waited."""
        self._writing: Job | None = None
        self._written: set[Job] = set()
        self._closed = False
        self._changed = threading.Condition()
        self._work = ThreadPoolExecutor(1).submit(self._write_in_turn)

    def add(self, job: Job, ticket: Ticket) -> None:
        with self._changed:
            older, since = self._waiting.get(job, (None, time.monotonic()))
            self._waiting[job] = ticket, since
            self._changed.notify_all()
        if older:
            self._driver.discard(older)
            if time.monotonic() - since > self._patience:
                self._queue.note(SLOW_STORE)

    def drop(self, job: Job) -> None:
        """Forget a job that needs no further checkpoint."""
        with self._changed:
            waiting = self._waiting.pop(job, None)
        self._written.discard(job)
        if waiting:
            self._driver.discard(waiting[0])

    def flush(self, job: Job) -> bool:
        """Store the job's latest checkpoint now. Return whether it has had a new one since the last flush."""
        with self._changed:
            waiting = self._waiting.pop(job, None)
            self._changed.wait_for(lambda: self._writing is not job)
        if waiting:
            self._write(job, waiting[0])
        written = job in self._written
        self._written.discard(job)
        return written

    def check(self) -> None:
        """Raise the error that has ended the writing, if any."""
        if self._work.done():
            self._work.result()

    def close(self) -> None:
        """Let the thread end after the checkpoint that it is writing."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._writing)

    def _write_in_turn(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if self._closed:
                    return
                job = self._writing = next(iter(self._waiting))
                ticket, _ = self._waiting.pop(job)
            try:
                self._write(job, ticket)
            finally:
                with self._changed:
                    self._writing = None
                    self._changed.notify_all()

    def _write(self, job: Job, ticket: Ticket) -> None:
        if checkpoint := self._driver.fetch(ticket):
            self._queue.saved(job, checkpoint)
            self._written.add(job)

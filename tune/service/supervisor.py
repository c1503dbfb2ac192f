"""Keeps a job running for each submission that wants one. That also resumes sweeps after a restart."""

import json
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from seqml.errors import InputError
from tune.execution.ray.driver_process import driver_process
from tune.records.errors import RayError
from tune.service.jobs import Jobs
from tune.service.submission_file import ENDING, LOG, Submission, new_job
from tune.service.submissions import Submissions
from tune.storage import files

ROUND_SECONDS = 1.0
RETRY_SECONDS = 5.0
"""Between attempts to start or join a Ray that was lost."""
SILENCE_SECONDS = 30.0
"""A Ray that gives no answer for this long counts as lost."""
PARTING_SECONDS = 8.0
ATTEMPTS = 3
"""How many of a sweep's jobs may die in a row without finishing a trial."""

log = logging.getLogger("seqml")


class Supervisor:
    """Only its thread talks to Ray, so no request ever waits for Ray."""

    def __init__(self, submissions: Submissions) -> None:
        self.cluster: dict[str, Any] | None = None
        """Its nodes and free resources, as last seen; None while Ray is away."""
        self._submissions, self._settings = submissions, submissions.settings
        self._heard = time.monotonic()
        self._deaths: Counter[tuple[str, int]] = Counter()
        self._leaving = threading.Event()
        self.jobs: Jobs

    @property
    def healthy(self) -> bool:
        return self.cluster is not None and time.monotonic() - self._heard < SILENCE_SECONDS

    @contextmanager
    def running(self) -> Iterator[None]:
        """Entered once Ray answers. If it cannot be started or joined at first, that error comes through."""
        began, errors = threading.Event(), list[Exception]()

        def work() -> None:
            while not self._leaving.is_set():
                try:
                    self._supervise(began.set)
                except Exception as error:
                    self.cluster = None
                    if not began.is_set():
                        errors.append(error)
                        began.set()
                        return
                    log.warning("%s", error, exc_info=not isinstance(error, InputError | RayError))
                    self._leaving.wait(RETRY_SECONDS)

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        began.wait()
        if errors:
            raise errors[0]
        try:
            yield
        finally:
            self._leaving.set()
            self._submissions.news.set()
            thread.join(PARTING_SECONDS + 15)  # the driver cleans up by itself if this process goes first

    def _supervise(self, began: Callable[[], None]) -> None:
        """Start or join a Ray, and keep the jobs running until that is lost or the server ends."""
        with driver_process(self._settings.address) as driver:
            self.jobs = Jobs(driver.call("address"), driver.environment)
            try:
                while not self._leaving.is_set():
                    self._submissions.news.clear()
                    if not (nodes := driver.call("nodes")):
                        raise RayError("Ray has lost its last node")
                    self.cluster = {"nodes": list(nodes.values()), "free": driver.call("free")}
                    self._heard = time.monotonic()
                    began()
                    self.reconcile()
                    self._submissions.news.wait(ROUND_SECONDS)
            finally:
                if not self._settings.address:
                    self._stop_jobs()

    def reconcile(self) -> None:
        for name, submission in self._submissions.active():
            try:
                self._reconcile(name, submission)
            except InputError as error:  # such as a full disk, which must not cost the others their Ray
                log.warning("%s: %s", name, error)

    def _reconcile(self, name: str, submission: Submission) -> None:
        job, removed = submission.job, self._submissions.is_removed(name)
        if job and self.jobs.is_running(job):
            if removed or (submission.stage == "stopping" and not self._is_ending(name, submission)):
                self.jobs.stop(job)
            return
        if removed:
            self._submissions.forget(name)
            return
        folder, code = self._settings.store.sweep(name).path, self.jobs.exit_code(job) if job else None
        ending = files.read(folder / ENDING) or {}
        # An error counts only if the job's Ray has lived to see it: losing that Ray may be its cause.
        if job and ending.get("job") == job and (code is not None or not ending["error"]):
            again = submission.resumed and submission.stage == "wanted" and not ending["error"]
            if again and not self._has_all_results(name):
                self._submissions.amend(name, submission, job=None)
            else:
                self._submissions.amend(name, submission, stage="ended", error=ending["error"])
        elif submission.stage == "stopping":
            if self._has_all_results(name):  # the stop came too late, and one more job writes the report
                self._submissions.amend(name, submission, stage="wanted", job=None)
            else:
                self._submissions.amend(name, submission, stage="stopped")
        elif code is not None and self._died_too_often(name):
            error = (
                f"Its controller died {ATTEMPTS} times; its log may say why. The last had exit code {code}"
            )
            self._submissions.amend(name, submission, stage="ended", error=error)
        elif self._submissions.amend(name, submission, job=(job := new_job()), resumed=False):
            self.jobs.start(job, json.dumps(asdict(self._settings)), name, folder / LOG)

    def _is_ending(self, name: str, submission: Submission) -> bool:
        """Whether its job is past the last trial, so that a stop would only cost the report."""
        return self._submissions.is_wrapping_up(name, submission) and self._has_all_results(name, failed=True)

    def _has_all_results(self, name: str, *, failed: bool = False) -> bool:
        """`failed` says whether a failure counts as a result."""
        try:
            status = self._submissions.status(name)
        except InputError:  # a damaged sweep can be stopped too
            return False
        counts = status.counts
        to_come = counts.pending + counts.missing + counts.running + status.later
        return not (to_come or (counts.failed and not failed))

    def _died_too_often(self, name: str) -> bool:
        progress = name, self._submissions.status(name).counts.done
        self._deaths[progress] += 1
        return self._deaths[progress] % ATTEMPTS == 0

    def _stop_jobs(self) -> None:
        """Our own Ray ends with us. Let the controllers write their tables; their submissions stay wanted."""
        jobs = [submission.job for _, submission in self._submissions.active() if submission.job]
        while jobs := list(filter(self.jobs.is_running, jobs)):
            for job in jobs:
                self.jobs.stop(job, PARTING_SECONDS)
            time.sleep(0.1)

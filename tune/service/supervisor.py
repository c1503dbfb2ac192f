"""Keeps a Ray job running for each submission that wants one. Resuming after a restart is nothing else."""

import json
import logging
import shlex
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from seqml.errors import InputError
from tune.execution.ray.channel import Channel
from tune.execution.ray.driver_process import driver_process, import_path
from tune.records.errors import RayError
from tune.service.submission_file import ENDING, Submission, new_job
from tune.service.submissions import Submissions
from tune.storage import files

ROUND_SECONDS = 1.0
RETRY_SECONDS = 5.0
"""Between attempts to start or join a Ray that was lost."""
SILENCE_SECONDS = 120.0
"""A Ray that gives no proper answer for this long counts as lost."""
PARTING_SECONDS = 8.0
ATTEMPTS = 3
"""How many of a sweep's jobs may die in a row without finishing a trial."""

log = logging.getLogger("seqml")


class Unanswered(Exception):
    """The Jobs API has failed to answer one question."""


class Supervisor:
    """Only its thread talks to Ray, so no request ever waits for Ray."""

    def __init__(self, submissions: Submissions) -> None:
        self.cluster: dict[str, Any] | None = None
        """Its nodes and free resources, as last seen; None while Ray is away."""
        self._submissions, self._settings = submissions, submissions.settings
        self._heard = time.monotonic()
        self._deaths: Counter[tuple[str, int]] = Counter()
        self._leaving = threading.Event()
        self._channel: Channel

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
                    self._session(began.set)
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

    def _session(self, began: Callable[[], None]) -> None:
        with driver_process(self._settings.address, "gateway") as self._channel:
            word, reasons = self._channel.receive()
            if word == "refused":
                raise InputError(reasons[0])
            self._heard = time.monotonic()
            while not self._leaving.is_set():
                self._submissions.news.clear()
                try:
                    self.cluster = self._ask("cluster")
                    began()
                    self._round()
                    self._heard = time.monotonic()
                except Unanswered as error:
                    if not self.healthy:
                        raise RayError(f"Ray's Jobs API does not answer: {error}") from None
                self._submissions.news.wait(ROUND_SECONDS)
            if not self._settings.address:
                with suppress(Unanswered):
                    self._part()

    def _round(self) -> None:
        for name, submission in self._submissions.active():
            try:
                self._tend(name, submission)
            except InputError as error:  # such as a full disk, which must not cost the others their Ray
                log.warning("%s: %s", name, error)

    def _tend(self, name: str, submission: Submission) -> None:
        status, message = (submission.job and self._ask("look", submission.job)) or (None, "")
        alive = status in ("PENDING", "RUNNING")
        if self._submissions.is_removed(name):
            self._ask("stop", submission.job) if alive else self._submissions.forget(name)
            return
        if alive:
            if submission.stage == "stopping" and not self._is_ending(name, submission):
                self._ask("stop", submission.job)
            return
        ending = files.read(self._settings.store.sweep(name).path / ENDING) or {}
        # An error counts only if the job's Ray has lived to see it: losing that Ray may be its cause.
        if submission.job and ending.get("job") == submission.job and (status or not ending["error"]):
            self._submissions.amend(name, submission, stage="ended", error=ending["error"])
        elif submission.stage == "stopping" or status == "STOPPED":
            if self._has_all_results(name):  # the stop came too late, and one more job writes the report
                self._submissions.amend(name, submission, stage="wanted", job=None)
            else:
                self._submissions.amend(name, submission, stage="stopped")
        elif status and self._died_too_often(name):
            error = f"Its controller died {ATTEMPTS} times; its log may say why. {message.partition(',')[0]}"
            self._submissions.amend(name, submission, stage="ended", error=error)
        elif self._submissions.amend(name, submission, job=(job := new_job())):
            self._submit(name, job)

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

    def _submit(self, name: str, job: str) -> None:
        # The RAY_ADDRESS that a job is given can be that of any Ray on this machine.
        arguments = json.dumps(asdict(self._settings)), name, job, self._ask("address")
        command = [sys.executable, "-P", "-m", "tune.service.job", *arguments]
        # Ray passes a job's variables on to its workers, whose nodes may have other paths.
        variables = {} if self._settings.address else {"HOME": str(Path.home())}
        self._ask(
            "submit", job, shlex.join(["exec", "env", f"PYTHONPATH={import_path()}", *command]), variables
        )

    def _part(self) -> None:
        """Our own Ray ends with us. Let the controllers write their tables; their submissions stay wanted."""
        jobs = [submission.job for _, submission in self._submissions.active() if submission.job]
        deadline = time.monotonic() + PARTING_SECONDS
        while jobs and time.monotonic() < deadline:
            jobs = [job for job in jobs if (self._ask("look", job) or [None])[0] in ("PENDING", "RUNNING")]
            for job in jobs:
                self._ask("stop", job)
            time.sleep(0.2)

    def _ask(self, question: str, *arguments: object) -> Any:
        error, value = self._channel.ask(question, *arguments)
        if error:
            raise Unanswered(error)
        return value

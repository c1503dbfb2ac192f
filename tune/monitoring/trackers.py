"""Sends a sweep's finished trials to the experiment trackers of `log_to`, each from a process of its own."""

import hashlib
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any, Self

from seqml.runtime.curve_points import PLACE, points, scalars
from tune.monitoring.tracker_process import DESTINATION, Run
from tune.records.import_path import import_path
from tune.records.jobs import Job
from tune.records.results import StoredResult
from tune.records.wording import clipped, printable
from tune.storage import files
from tune.storage.launch_paths import LaunchPaths
from tune.storage.store import Store
from tune.storage.sweep_folder import SweepFolder

SENT = "sent.log"
"""A line for each run that a tracker has taken: the hash of where it went, and its result's checksum."""
PATIENCE_SECONDS = 120
"""For one run. W&B gives its own reason after 90."""


class Tracker:
    """One tracker. A thread feeds its process, so no trial waits, and its first fault ends the sending."""

    def __init__(self, name: str, store: Store, folder: SweepFolder) -> None:
        self._name, self._store, self._folder = name, store, folder
        self._where = _hash([name, *map(os.environ.get, DESTINATION[name])])
        self._sent = set((files.read_bytes(folder.path / SENT) or b"").decode(errors="replace").splitlines())
        self._thread = ThreadPoolExecutor(1)
        self._last: Future[None] | None = None
        self._stopped = False
        self._connection, theirs = Pipe()
        arguments = [name, str(theirs.fileno()), str(PATIENCE_SECONDS)]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tune.monitoring.tracker_process", *arguments],
                cwd=_working_folder(store, folder),
                env=os.environ | {"PYTHONPATH": import_path()},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C goes to the sweep alone
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        """Wait for the runs that are left, unless the sweep was stopped."""
        try:
            if self._last and not (error or self._stopped or self._last.done()):
                print(f"Sending the last trials to {self._name}", file=sys.stderr)
                self._last.result()
        finally:
            self._stopped = True
            self._process.kill()
            self._process.wait()
            self._thread.shutdown(cancel_futures=True)

    def send(self, job: Job, result: StoredResult, title: str) -> None:
        """Queue a result, unless it has been sent. A failed trial is left for the run that retries it."""
        line = f"{self._where} {result.checksum}"
        if result.status != "failed" and line not in self._sent:
            self._last = self._thread.submit(self._deliver, job, result, title, line)

    def _deliver(self, job: Job, result: StoredResult, title: str, line: str) -> None:
        if self._stopped:
            return
        try:
            self._connection.send(self._run(job, result, title))
            if fault := self._connection.recv():
                return self._give_up(fault)
            with (self._folder.path / SENT).open("a") as log:
                log.write(f"{line}\n")
        except (EOFError, ConnectionError):
            late = self._process.wait() == -signal.SIGALRM
            self._give_up(f"no answer in {PATIENCE_SECONDS} seconds" if late else "its process has ended")
        except Exception as error:
            self._give_up(error)

    def _give_up(self, fault: object) -> None:
        if not self._stopped:
            self._stopped = True
            reason = printable(clipped(str(fault), 400))
            with suppress(OSError):
                print(f"Nothing more is sent to {self._name} until the next run: {reason}", file=sys.stderr)

    def _run(self, job: Job, result: StoredResult, title: str) -> Run:
        sweep = self._folder.path.name
        metrics = result.with_domain_names(getattr(job.config, "domains", ())).metrics
        curves = []
        for point in points(self._store.attachment(result, "curves.json")):
            values = {key: value for key, value in scalars(point).items() if key not in PLACE}
            curves.append((point["total_step"], _plain(values, "train/")))
        return Run(
            id=_hash([sweep, result.checksum]),
            sweep=sweep,
            title=title,
            settings=_plain(job.config.flat() | {"seed": job.seed, "trial_id": job.trial_id}),
            metrics=_plain({"seconds": result.seconds, **metrics}),
            curves=curves,
            done=result.status == "done",
        )


def _working_folder(store: Store, folder: SweepFolder) -> Path | None:
    """Return the store if the sweep works where the libraries must not write, as a submitted one does."""
    paths = LaunchPaths.read(folder)
    return store.root if paths and paths.working in (paths.data, Path("/")) else None


def _plain(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the defined values under keys that both take: W&B nests at a dot, and MLflow refuses a path."""
    return {prefix + re.sub(r"\W", "_", key)[:200]: v for key, v in values.items() if v is not None}


def _hash(parts: list[Any]) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

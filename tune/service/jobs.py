"""Starts, finds and stops the processes that run submitted sweeps. They can outlive the server."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from tune.storage import files

MODULE = "tune.service.job"

STOP_SECONDS = 60
"""How long a job that is told to stop may take to write its tables, before it is killed."""


class Jobs:
    """A job's id is on its command line, by which a later server finds it."""

    def __init__(self, address: str, environment: Mapping[str, str]) -> None:
        self._address, self._environment = address, environment
        self._children: dict[str, subprocess.Popen] = {}
        self._processes: dict[str, psutil.Process | None] = {}
        self._interrupted: dict[str, float] = {}

    def start(self, job: str, settings: str, name: str, log: Path) -> None:
        with files.writing(log.parent), log.open("ab") as output:
            self._children[job] = subprocess.Popen(
                [sys.executable, "-P", "-m", MODULE, settings, name, self._address, job, str(os.getpid())],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._processes[job] = psutil.Process(self._children[job].pid)

    def is_running(self, job: str) -> bool:
        if job in self._children:
            return self._children[job].poll() is None
        if job not in self._processes:
            processes, words = psutil.process_iter(["cmdline"]), {MODULE, job}
            matches = (process for process in processes if words <= {*(process.info["cmdline"] or ())})
            self._processes[job] = next(matches, None)
        with suppress(psutil.NoSuchProcess):
            process = self._processes[job]
            return bool(process and process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
        return False

    def exit_code(self, job: str) -> int | None:
        """Return None unless it was started on this Ray, by this server."""
        return self._children[job].returncode if job in self._children else None

    def stop(self, job: str, patience: float = STOP_SECONDS) -> None:
        """Interrupt a running job once, and kill it if it is still asked to stop after `patience`."""
        process = self._processes[job]
        assert process
        with suppress(psutil.NoSuchProcess):
            if job not in self._interrupted:
                self._interrupted[job] = time.monotonic()
                process.terminate()
            elif time.monotonic() - self._interrupted[job] > patience:
                process.kill()

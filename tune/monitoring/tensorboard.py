"""Keeps a sweep's tensorboard/ folder in step with its trials: a TensorBoard run for each."""

import re
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from seqml.errors import InputError
from seqml.runtime.curve_points import Point, points
from tune.monitoring.event_file import EventFile
from tune.records.jobs import Job
from tune.records.results import StoredResult
from tune.storage.result_file import CURVES
from tune.storage.store import Store
from tune.storage.sweep_folder import SweepFolder

CATCH_UP_SECONDS = 5.0
LONGEST_NAME = 200


def logged_points(folder: SweepFolder, trial_id: str) -> list[Point]:
    """Return what a trial has logged so far. Of a point's place, only `total_step` is kept."""
    with suppress(OSError):
        for run in folder.path.glob(f"tensorboard/* seed=* {trial_id[:8]}"):
            return list(EventFile(run).points())
    return []


class TensorBoard:
    """A sweep's tensorboard/ folder.

    It is only a view of the store, so no fault in writing it stops a sweep.
    """

    def __init__(self, store: Store, folder: SweepFolder, name: Callable[[Job], str]) -> None:
        self._store, self._path, self._name = store, folder.path / "tensorboard", name
        self._running: dict[str, EventFile] = {}

    def logged(self, job: Job, new: list[Point]) -> None:
        with suppress(OSError):
            if job.trial_id not in self._running:
                self._running[job.trial_id] = EventFile(self._path / self._run(job))
            self._running[job.trial_id].extend(new)

    def ended(self, job: Job, result: StoredResult) -> None:
        """Complete the trial's run.

        An empty file names the result that a run shows in full. A failed trial keeps what it has.
        """
        file = self._running.pop(job.trial_id, None)
        with suppress(OSError, InputError):
            folder = self._path / self._run(job)
            mark = folder / f"result-{result.checksum}"
            if mark.exists() or not (self._store.trial(job.trial_id).path / CURVES).exists():
                return
            (file or EventFile(folder)).set(points(self._store.attachment(result, "curves.json")))
            for earlier in folder.glob("result-*"):
                earlier.unlink()
            mark.touch()

    def catch_up(self, jobs: Mapping[str, Job], results: Mapping[str, StoredResult]) -> None:
        """Drop the runs of trials that the sweep no longer has, and add stored ones for a short while."""
        runs = set(map(self._run, jobs.values()))
        for path in self._path.glob("* seed=*"):
            if path.name not in runs:
                shutil.rmtree(path, ignore_errors=True)
        deadline = time.monotonic() + CATCH_UP_SECONDS
        for trial_id, result in results.items():
            if time.monotonic() > deadline:
                return
            self.ended(jobs[trial_id], result)

    def _run(self, job: Job) -> str:
        cell = re.sub(r"[/\\]", "_", self._name(job).removesuffix(f"seed={job.seed}")).strip(". ")
        cell = cell.encode()[:LONGEST_NAME].decode(errors="ignore")
        return f"{cell or 'trial'} seed={job.seed} {job.trial_id[:8]}"

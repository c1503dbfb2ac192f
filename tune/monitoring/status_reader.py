"""A sweep's status, from the store alone. Asked again, it reads only the files that have changed."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable

from seqml.errors import InputError
from tune.monitoring.heartbeat import read_heartbeat
from tune.monitoring.reasons import failures, reasons
from tune.records.manifest import CellEntry, Manifest
from tune.records.results import StoredResult
from tune.records.status import Controller, Counts, Running, State, Status
from tune.records.wording import label
from tune.storage.cancelled import cancelled_cells, mark_cancelled
from tune.storage.store import Store
from tune.storage.sweep_folder import CANCELLED, JOURNAL, MANIFEST
from tune.storage.versions import find_version

MOST_FAILURES = 10

Version = tuple[int, int, int] | None


def version(path: str | os.PathLike[str]) -> Version:
    """Return a stamp that changes whenever the file is replaced or grows."""
    try:
        stat = os.stat(path)  # noqa: PTH116 (pathlib is twice as slow)
    except OSError:
        return None
    return stat.st_mtime_ns, stat.st_ino, stat.st_size


class StatusReader:
    def __init__(self, store: Store, name: str) -> None:
        self.revision = 0
        """Rises whenever the manifest or a result is found changed."""
        self._store = store
        self._version = find_version(store, name)
        self._folder = self._version.folder
        self._versions: list[Version] = []
        self._manifest: Manifest
        self._names: dict[str, str] = {}
        self._later = 0
        self._cancelled: frozenset[int] = frozenset()
        self._results: dict[str, tuple[object, StoredResult]] = {}

    def status(self) -> Status:
        heartbeat = read_heartbeat(self._folder)
        self._refresh()
        now = time.time()
        running = [
            Running(
                trial_id=trial_id,
                name=self._names.get(trial_id, ""),
                fraction=trial["fraction"],
                seconds=max(0, now - trial["started"]),
                stalled=trial.get("stalled", 0),
            )
            for trial_id, trial in (heartbeat or {}).get("running", {}).items()
        ]
        counts, busy = Counter[str](running=len(running)), {trial.trial_id for trial in running}
        troubled: list[StoredResult] = []
        damaged = 0
        results = {trial_id: stored for trial_id, (_, stored) in self._results.items()}
        for trial_id, stored in mark_cancelled(results, self._manifest, self._cancelled).items():
            status = stored.status
            if trial_id not in busy:  # a result beside a running trial is the one that it will replace
                damaged += status == "missing"
                if status == "missing" and heartbeat is not None:  # the run will compute it again
                    status = "pending"
                counts[status] += 1
                if status in ("diverged", "failed"):
                    troubled.append(stored)
        troubled.sort(key=lambda result: result.status != "failed")
        cancelled = [
            n
            for n, cell in enumerate(self._manifest.cells)
            if n in self._cancelled and self._is_unfinished(cell)
        ]
        total = counts.total() + self._later
        ahead = (
            counts["pending"] + counts["missing"] + self._later + sum(1 - trial.fraction for trial in running)
        )
        state: State = "failed" if counts["failed"] else "finished"
        result = Status(
            name=self._version.name,
            state="running" if heartbeat is not None else "stopped" if ahead else state,
            counts=Counts(**counts),
            later=self._later,
            total=total,
            fraction=1 - ahead / max(total, 1),
            running=running,
            failures=failures(troubled[:MOST_FAILURES], self._names),
            reasons=reasons(troubled, self._names),
            cancelled=cancelled,
            resumable=heartbeat is None and bool(ahead or counts["failed"] or cancelled),
            damaged=damaged,
        )
        if heartbeat:
            seconds = max(0, now - heartbeat["started"])
            result.controller = Controller(pid=heartbeat["pid"], host=heartbeat["host"], seconds=seconds)
            result.seconds_left = heartbeat.get("seconds_left")
        return result

    def _is_unfinished(self, cell: CellEntry) -> bool:
        statuses = (self._results[trial.trial_id][1].status for trial in cell.trials)
        return bool(cell.search and cell.search.later) or any(
            status in ("pending", "missing", "failed") for status in statuses
        )

    def _refresh(self) -> None:
        versions = [
            version(self._folder.path / name) for name in (JOURNAL, MANIFEST, CANCELLED, "trials.csv")
        ]
        if versions != self._versions:
            manifest = self._manifest = self._version.manifest()
            self._versions, self._names = versions, trial_names(manifest)
            self._cancelled = cancelled_cells(self._folder)
            live = [cell for n, cell in enumerate(manifest.cells) if n not in self._cancelled]
            self._later = sum(cell.search.later for cell in live if cell.search)
            self._results = {
                trial_id: self._results.get(trial_id, (None, StoredResult(trial_id)))
                for trial_id in self._names
            }
            self.revision += 1
        trials = str(self._store.trials)
        for trial_id, (known, _) in self._results.items():
            pin = self._manifest.results.get(trial_id)
            if (stamp := pin and (pin, version(f"{trials}/{trial_id}/result.json"))) != known:
                self._results[trial_id] = stamp, self._store.trial(trial_id).reported(pin)
                self.revision += 1


def read_statuses(names: Iterable[str], status: Callable[[str], Status]) -> list[Status]:
    """Return each sweep's status. One damaged sweep does not hide the others."""
    statuses = []
    for name in names:
        try:
            statuses.append(status(name))
        except InputError as error:
            statuses.append(
                Status(name=name, state="failed", error=str(error), counts=Counts(), total=0, fraction=0)
            )
    return statuses


def trial_names(manifest: Manifest) -> dict[str, str]:
    names: dict[str, str] = {}
    for cell in manifest.cells:
        for trial in cell.trials:
            keys, settings = cell.axes, cell.settings_of(trial)
            if search := cell.search:
                keys = [*keys, *search.points[trial.point or 0].values]
                if search.rungs:
                    keys.append("steps")
            name = label(cell.variant, {key: settings.get(key) for key in keys})
            names[trial.trial_id] = f"{name} seed={trial.seed}".strip()
    return names

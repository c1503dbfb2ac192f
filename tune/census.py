"""A sweep's status, from the store alone. Asked again, it reads only the files that have changed."""

import os
import time
from collections import Counter
from typing import Any

from tune.board import read_board
from tune.status import Controller, Counts, Failure, Running, State, Status
from tune.store import Store
from tune.text import label

MOST_FAILURES = 10

Version = tuple[int, int] | None


def version(path: str | os.PathLike[str]) -> Version:
    """Changes whenever the file is replaced."""
    try:
        found = os.stat(path)  # noqa: PTH116 (pathlib is twice as slow)
    except OSError:
        return None
    return found.st_mtime_ns, found.st_ino


class Census:
    def __init__(self, store: Store, name: str) -> None:
        self.revision = 0
        """Rises whenever the manifest or a result is found changed."""
        self._store = store
        self._folder = store.sweep(name)
        self._manifest_version: Version = None
        self._names: dict[str, str] = {}
        self._later = 0
        self._results: dict[str, tuple[Version, str, str | None]] = {}

    def status(self) -> Status:
        board = read_board(self._folder)
        self._refresh()
        now = time.time()
        running = [
            Running(
                trial_id=trial_id,
                name=self._names.get(trial_id, ""),
                fraction=trial["fraction"],
                seconds=max(0, now - trial["started"]),
            )
            for trial_id, trial in (board or {}).get("running", {}).items()
        ]
        counts, busy = Counter(running=len(running)), {each.trial_id for each in running}
        failures: list[Failure] = []
        for trial_id, (_, status, error) in self._results.items():
            if trial_id not in busy:  # a result beside a running trial is the one that it will replace
                counts[status] += 1
                if status in ("diverged", "failed") and len(failures) < MOST_FAILURES:
                    name = self._names[trial_id]
                    failures.append(Failure(trial_id=trial_id, name=name, status=status, error=error))
        total = counts.total() + self._later
        ahead = counts["pending"] + self._later + sum(1 - each.fraction for each in running)
        state: State = "failed" if counts["failed"] else "finished"
        result = Status(
            name=self._folder.path.name,
            state="running" if board is not None else "stopped" if ahead else state,
            counts=Counts(**counts),
            later=self._later,
            total=total,
            fraction=1 - ahead / max(total, 1),
            running=running,
            failures=failures,
        )
        if board:
            seconds = max(0, now - board["started"])
            result.controller = Controller(pid=board["pid"], host=board["host"], seconds=seconds)
            result.seconds_left = board["seconds_left"]
        return result

    def _refresh(self) -> None:
        found = version(self._folder.path / "manifest.json")
        if found is None or found != self._manifest_version:
            manifest = self._folder.manifest()
            self._manifest_version, self._names = found, _names(manifest)
            self._later = sum(cell["search"]["later"] for cell in manifest["cells"] if "search" in cell)
            self._results = {each: self._results.get(each, (None, "pending", None)) for each in self._names}
            self.revision += 1
        trials = str(self._store.trials)
        for trial_id, (known, _, _) in self._results.items():
            if (found := version(f"{trials}/{trial_id}/result.json")) != known:
                record = self._store.whole_result(trial_id) or {"status": "pending", "error": None}
                self._results[trial_id] = found, record["status"], record["error"]
                self.revision += 1


def _names(manifest: dict[str, Any]) -> dict[str, str]:
    names: dict[str, str] = {}
    for cell in manifest["cells"]:
        for trial in cell["trials"]:
            keys, settings = cell["axes"], cell["settings"]
            if "search" in cell:
                point = cell["search"]["points"][trial["point"]]
                keys, settings = [*keys, *point["values"]], settings | point["settings"]
            name = label(next(iter(cell["variants"]), None), {key: settings.get(key) for key in keys})
            names[trial["trial_id"]] = f"{name} seed={trial['seed']}".strip()
    return names

"""The output folder: a folder for each trial, which sweeps share, and one for each sweep."""

import io
import os
import shutil
import socket
import time
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from ruamel.yaml import YAML

from seqml.errors import InputError
from seqml.result import Result
from tune import files
from tune.text import choices, printable

MAX_NAME_BYTES = 200
FINISHED = ("done", "diverged")

_RESULT_FILES = ("result.json", "scores.json", "curves.json", "weights.safetensors")
_CURVES = ("mean_curve", "val_mean_curve")
_TABLES = ("trials.csv", "summary.csv", "summary.parquet")

Record = dict[str, Any]
"""A result.json, or the part of it that `Store.result` gives."""


def check_name(name: Any) -> str:
    """A sweep's name is the name of one visible folder."""
    if not (
        isinstance(name, str)
        and name == printable(name)
        and 0 < len(name.encode()) <= MAX_NAME_BYTES
        and name == name.strip()
        and not name.startswith(".")
        and not {"/", "\\"} & set(name)
    ):
        raise InputError(
            f"{name!r:.80} cannot be a sweep's name: it must be text of 1 to {MAX_NAME_BYTES} bytes, "
            "without a slash, a leading dot, or a space at either end"
        )
    return name


def _try_lock(folder: Path) -> BaseFileLock | None:
    """The system releases it when its holder ends, however that happens."""
    with files.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return None
    return lock


class Store:
    def __init__(self, out: str | os.PathLike[str] | None = None) -> None:
        self.root = Path(out or os.environ.get("SEQML_OUT") or "runs").expanduser().absolute()
        self.trials = self.root / "trials"

    def sweep(self, name: str) -> "SweepFolder":
        return SweepFolder(self.root / "sweeps" / check_name(name))

    def result(self, trial_id: str) -> Record | None:
        """What sweeps and tables need of a result, in little memory: they may hold 100,000."""
        stored = files.read(self.trials.joinpath(trial_id, "result.json"))
        if stored is None:
            return None
        record = {key: stored[key] for key in ("status", "metrics", "seconds", "error")}
        origin = stored["provenance"]
        record["provenance"] = {key: origin[key] for key in ("code", "device", "subsets") if key in origin}
        return record | {key: array("d", stored[key]) for key in _CURVES if key in stored}

    def lock(self, trial_id: str) -> BaseFileLock | None:
        """The right to run a trial and save it, or None while another sweep has it."""
        return _try_lock(self.trials / trial_id)

    def check_writable(self) -> None:
        with files.writing(self.trials):
            self.trials.mkdir(parents=True, exist_ok=True)
        if not os.access(self.trials, os.W_OK):
            raise InputError(f"Cannot write to {self.trials}: Permission denied. Choose another --out.")

    def save(self, result: Result) -> Record:
        """Store a result under the trial's lock. Once it is on disk, an earlier one moves to superseded/."""
        record = {
            "trial_id": result.trial_id,
            "status": result.status,
            "config": result.config,
            "seed": result.seed,
            "metrics": result.metrics,
            "seconds": result.seconds,
            "error": result.error,
            "traceback": result.traceback,
            "provenance": result.provenance,
            # Repeated from scores.json, so that tables can pool them without opening that far larger file.
            **{key: result.scores[key] for key in _CURVES if key in result.scores},
        }
        contents = {
            "scores.json": files.encode(result.scores) if result.scores else None,
            "curves.json": files.encode(result.curves) if result.curves else None,
            "weights.safetensors": result.weights,
            "result.json": files.encode(record),  # last: it is what says that the rest is there
        }
        new = {name: content for name, content in contents.items() if content is not None}
        folder = self.trials / result.trial_id
        incoming = folder / ".incoming"
        with files.writing(folder):
            incoming.mkdir(parents=True, exist_ok=True)
            try:
                for name, content in new.items():
                    files.write(incoming / name, content)
                if old := [name for name in _RESULT_FILES if (folder / name).exists()]:
                    kept = files.next_folder(folder / "superseded")
                    for name in old:
                        (folder / name).rename(kept / name)
                for name in new:
                    (incoming / name).rename(folder / name)
            finally:
                shutil.rmtree(incoming)
        return record


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def manifest(self) -> dict[str, Any]:
        path = self.path / "manifest.json"
        if manifest := files.read(path):
            return manifest
        if path.exists():
            raise InputError(f"{path} is damaged. Run the sweep again to rebuild it from the stored trials.")
        names = sorted(found.parent.name for found in self.path.parent.glob("*/manifest.json"))
        raise InputError(
            f"There is no sweep {self.path.name!r} in {self.path.parent}. {choices(self.path.name, names)}"
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the sweep's only controller."""
        holder = self.path / "holder.json"
        lock = _try_lock(self.path)
        if lock is None:
            who = files.read(holder)
            where = f"process {who['pid']} on {who['host']}, since {who['since']}" if who else "just started"
            raise InputError(
                f"The sweep {self.path.name!r} is already running ({where}). "
                "Wait for it, or give this one another --name."
            )
        try:
            me = {"pid": os.getpid(), "host": socket.gethostname(), "since": time.strftime("%F %T %Z")}
            self.write(holder.name, files.encode(me))
            yield
        finally:
            with files.writing(self.path):
                holder.unlink(missing_ok=True)
            lock.release()

    def begin(self, document: dict[str, Any], manifest: dict[str, Any], *, superseding: bool) -> None:
        """Record what is about to run. If that or its results change, the old record goes to history/."""
        files.read(self.path / "manifest.json")  # refuses a newer format
        new = {"sweep.yaml": _yaml(document), "manifest.json": files.encode(manifest)}
        with files.writing(self.path):
            old = {name: (self.path / name).read_bytes() for name in new if (self.path / name).exists()}
            if old == new and not superseding:
                return
            if old:
                kept = files.next_folder(self.path / "history")
                for name, content in old.items():
                    files.write(kept / name, content)
                for name in _TABLES:
                    if (self.path / name).exists():
                        (self.path / name).rename(kept / name)
        for name, content in new.items():
            self.write(name, content)

    def write(self, name: str, content: bytes) -> None:
        with files.writing(self.path):
            files.write(self.path / name, content)


def _yaml(document: dict[str, Any]) -> bytes:
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    stream = io.BytesIO()
    yaml.dump(document, stream)
    return stream.getvalue()

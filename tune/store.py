"""The output folder: a folder for each trial, which sweeps share, and one for each sweep."""

import os
import shutil
from array import array
from pathlib import Path
from typing import Any

from filelock import BaseFileLock

from seqml.errors import InputError
from seqml.result import Result
from tune import files
from tune.sweepfolder import SweepFolder, check_name

FINISHED = ("done", "diverged")

_RESULT_FILES = ("result.json", "scores.json", "curves.json", "weights.safetensors")
_CURVES = ("mean_curve", "val_mean_curve")

Record = dict[str, Any]
"""A result.json, or the part of it that `Store.result` gives."""


class Store:
    def __init__(self, out: str | os.PathLike[str] | None = None) -> None:
        self.root = Path(out or os.environ.get("SEQML_OUT") or "runs").expanduser().absolute()
        self.trials = self.root / "trials"

    def sweep(self, name: str) -> SweepFolder:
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
        return files.try_lock(self.trials / trial_id)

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

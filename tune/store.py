"""The output folder: a folder for each trial, which sweeps share, and one for each sweep."""

import io
import os
import shutil
import tokenize
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock

from seqml.errors import InputError
from seqml.identity import code_hash
from seqml.methods.user_code import UserCode
from seqml.result import Checkpoint, Result
from tune import files
from tune.sweepfolder import SweepFolder, check_name

FINISHED = ("done", "diverged")

_RESULT_FILES = ("result.json", "scores.json", "curves.json", "weights.safetensors")
_ESSENTIAL: dict[str, Any] = {
    "status": str,
    "metrics": dict,
    "seconds": int | float,
    "error": str | None,
    "provenance": dict,
}
_CURVES = ("mean_curve", "val_mean_curve")

Record = dict[str, Any]
"""A result.json, or the part of it that `Store.result` gives."""


class Store:
    def __init__(self, out: str | os.PathLike[str] | None = None) -> None:
        self.root = Path(out or os.environ.get("SEQML_OUT") or "runs").expanduser().absolute()
        self.trials = self.root / "trials"
        self.methods = self.root / "methods"

    def sweep(self, name: str) -> SweepFolder:
        return SweepFolder(self.root / "sweeps" / check_name(name))

    def names(self) -> list[str]:
        """Of the sweeps that have begun."""
        return sorted(path.parent.name for path in self.root.glob("sweeps/[!.]*/manifest.json"))

    def whole_result(self, trial_id: str) -> Record | None:
        """A result.json, or None if it is absent or damaged, or a file that it lists was cut short."""
        folder = self.trials / trial_id
        stored = files.read(folder / "result.json")
        if stored is None or not all(
            isinstance(stored.get(key, ...), kind) for key, kind in _ESSENTIAL.items()
        ):
            return None
        sizes = stored.get("sizes", {})
        if not isinstance(sizes, dict) or not all(isinstance(size, int) for size in sizes.values()):
            return None
        for name, size in sizes.items():
            # A file may be left out on purpose, as weights are when a store is copied.
            with suppress(FileNotFoundError):
                if os.stat(f"{folder}/{name}").st_size < size:  # noqa: PTH116 (pathlib is twice as slow)
                    return None
        return stored

    def result(self, trial_id: str) -> Record | None:
        """What sweeps and tables need of a result, in little memory: they may hold 100,000."""
        stored = self.whole_result(trial_id)
        if stored is None:
            return None
        record = {key: stored[key] for key in ("status", "metrics", "seconds", "error")}
        origin = stored["provenance"]
        record["provenance"] = {key: origin[key] for key in ("code", "device", "subsets") if key in origin}
        return record | {key: array("d", stored[key]) for key in _CURVES if key in stored}

    def attachment(self, trial_id: str, name: str) -> dict[str, Any] | None:
        """The trial's scores.json or curves.json, if the store has it."""
        return files.read(self.trials / trial_id / name)

    def lock(self, trial_id: str) -> BaseFileLock | None:
        """The right to run a trial and save it, or None while another sweep has it."""
        return files.try_lock(self.trials / trial_id)

    def check_writable(self) -> None:
        with files.writing(self.trials):
            self.trials.mkdir(parents=True, exist_ok=True)
        if not os.access(self.trials, os.W_OK):
            raise InputError(f"Cannot write to {self.trials}: Permission denied. Choose another --out.")

    def checkpoint(self, trial_id: str) -> Checkpoint | None:
        """The trial's checkpoint, if it has one. A ValueError says why it cannot be used."""
        try:
            header, state = files.unseal((self.trials / trial_id / "checkpoint").read_bytes())
        except FileNotFoundError:
            return None
        except OSError as error:
            raise ValueError(f"it cannot be read: {error.strerror}") from None
        if header.pop("trial_id") != trial_id:
            raise ValueError("it belongs to another trial")
        if header["provenance"]["code"] != code_hash():
            raise ValueError("other seqml code made it")
        return Checkpoint(state, **header)

    def save_checkpoint(self, trial_id: str, checkpoint: Checkpoint) -> None:
        """Replace the trial's checkpoint, under its lock."""
        header = {"trial_id": trial_id, **vars(checkpoint)}
        state = header.pop("state")
        with self._incoming(trial_id) as incoming:
            files.write(incoming / "checkpoint", files.seal(header, state))
            (incoming / "checkpoint").replace(incoming.parent / "checkpoint")

    def save_method(self, code: UserCode) -> None:
        """Keep a copy of a user's method, since its files will be edited. No sweep ever imports the copy."""
        folder = self.methods / code.digest
        for source in code.sources:
            path = folder.joinpath(*source.name.split("."))
            path = path / "__init__.py" if source.package else path.with_suffix(".py")
            with files.writing(folder):
                if source.file and not path.exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    declared, _ = tokenize.detect_encoding(io.BytesIO(source.text.encode()).readline)
                    files.write(path, source.text.encode(declared))

    @staticmethod
    def attachments(result: Result) -> dict[str, bytes]:
        """The files that stand beside its result.json."""
        contents = {
            "scores.json": files.encode(result.scores) if result.scores else None,
            "curves.json": files.encode(result.curves) if result.curves else None,
            "weights.safetensors": result.weights,
        }
        return {name: content for name, content in contents.items() if content is not None}

    def save(self, result: Result, *, keep_checkpoint: bool = False) -> Record:
        """Store a result under the trial's lock. Once it is on disk, an earlier one moves to superseded/."""
        new = self.attachments(result)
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
            "sizes": {name: len(content) for name, content in new.items()},
            # Repeated from scores.json, so that tables can pool them without opening that far larger file.
            **{key: result.scores[key] for key in _CURVES if key in result.scores},
        }
        new["result.json"] = files.encode(record)  # last: it is what says that the rest is there
        with self._incoming(result.trial_id) as incoming:
            folder = incoming.parent
            for name, content in new.items():
                files.write(incoming / name, content)
            if old := [name for name in _RESULT_FILES if (folder / name).exists()]:
                kept = files.next_folder(folder / "superseded")
                for name in old:
                    (folder / name).rename(kept / name)
            for name in new:
                (incoming / name).rename(folder / name)
            if not keep_checkpoint:
                (folder / "checkpoint").unlink(missing_ok=True)
        return record

    @contextmanager
    def _incoming(self, trial_id: str) -> Iterator[Path]:
        """A scratch folder beside the trial's files. It goes with whatever a killed writer left in it."""
        incoming = self.trials / trial_id / ".incoming"
        with files.writing(incoming.parent):
            incoming.mkdir(parents=True, exist_ok=True)
            try:
                yield incoming
            finally:
                shutil.rmtree(incoming)

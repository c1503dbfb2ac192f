"""A result.json, and the files that stand beside it."""

import os
import sys
from array import array
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Final, Literal, Self

from pydantic import BaseModel, InstanceOf

from seqml.errors import InputError
from seqml.runtime.result import Result
from tune.records.results import Origin, StoredResult
from tune.records.wording import clipped, valid_utf8
from tune.storage import files
from tune.storage.migrations.curves import migrate_curves
from tune.storage.migrations.results import migrate_result

RESULT: Final = "result.json"
SCORES: Final = "scores.json"
CURVES: Final = "curves.json"
WEIGHTS: Final = "weights.safetensors"
LONGEST_ERROR, LONGEST_TRACEBACK = 1000, 20_000
LARGEST_METRIC = 1e150
"""A method's metric beyond this counts as infinite, and so as undefined: its variance would overflow."""

Attachment = Literal["scores.json", "curves.json", "weights.safetensors"]


def attachments(result: Result) -> dict[Attachment, bytes]:
    by_name: dict[Attachment, bytes | None] = {
        SCORES: files.encode(result.scores) if result.scores else None,
        CURVES: files.encode(result.curves) if result.curves else None,
        WEIGHTS: result.weights,
    }
    return {name: content for name, content in by_name.items() if content is not None}


def contents(result: Result) -> dict[str, bytes]:
    """Return all the result's files. result.json comes last, since it is what says that the rest is there."""
    beside = attachments(result)
    fields = (
        "trial_id",
        "status",
        "config",
        "seed",
        "metrics",
        "seconds",
        "error",
        "traceback",
        "provenance",
    )
    record: dict[str, Any] = {key: getattr(result, key) for key in fields}
    record |= {
        "sizes": {name: len(content) for name, content in beside.items()},
        "sha256": {name: files.digest(name, content) for name, content in beside.items()},
    }
    # Repeated from scores.json, so that tables can pool them without opening that far larger file.
    pooled = ("mean_curve", "val_mean_curve") if "tau" in result.metrics else ()
    record |= {key: result.scores[key] for key in pooled if key in result.scores}
    return beside | {RESULT: files.encode_checked(record)}


class ResultFile(BaseModel, strict=True):
    folder: Path
    checksum: str
    trial_id: str
    status: Literal["done", "diverged", "failed"]
    config: dict[str, Any]
    seed: int
    metrics: dict[str, float | None]
    seconds: float
    error: str | None
    traceback: str | None
    provenance: dict[str, Any]
    sizes: dict[Attachment, int]
    sha256: InstanceOf[Mapping[str, str]]
    revised: dict[str, float | None] = {}
    """The metrics that a migration has computed again, with the values that they were stored with."""
    mean_curve: list[float] = []
    val_mean_curve: list[float] = []

    @classmethod
    def read(cls, folder: Path, trial_id: str) -> Self | None:
        """Read it, or return None if it is absent, damaged or another trial's."""
        record = files.read_checked(folder / RESULT, lambda written: migrate_result(written, folder))
        if record is None or record.get("trial_id") != trial_id:
            return None
        for key, most in (("error", LONGEST_ERROR), ("traceback", LONGEST_TRACEBACK)):
            if isinstance(record.get(key), str):
                record[key] = clipped(record[key], most)
        try:
            file = cls.model_validate(record | {"folder": folder})
            leading = next(iter(file.metrics.values()), None)
            return file if file.summary.status != "done" or leading is not None else None
        except files.MALFORMED:
            return None

    @cached_property
    def summary(self) -> StoredResult:
        curves = {"": self.mean_curve, "val_": self.val_mean_curve}
        return StoredResult(
            self.trial_id,
            self.status,
            self.checksum,
            _bounded_metrics(self.metrics),
            self.seconds,
            self.error,
            Origin.of(self.provenance),
            {prefix: array("d", curve) for prefix, curve in curves.items() if curve},
            revised=tuple(self.revised.items()),
            domains=tuple(map(_name, self.config.get("domains", ()))),
        )

    def lacks_weights(self) -> bool:
        return self.status == "done" and not (self.folder / WEIGHTS).exists()

    def damaged(self, *, thorough: bool) -> str | None:
        """Return the name of a damaged file.

        One may be left out on purpose, as weights are from a copied store. Unless it is `thorough`, this
        reads only the files that were written to after result.json.
        """
        written = None if thorough else _status(self.folder, RESULT)
        for name, size in self.sizes.items():
            if (stat := _status(self.folder, name)) is None:
                continue
            if written and stat.st_size == size and stat.st_mtime_ns <= written.st_mtime_ns:
                continue
            if (content := files.view(self.folder / name)) is not None and not self._is(name, content):
                return name
        return None

    def attachment(self, name: Attachment) -> bytes | None:
        """Read a file of the result, or return None if the store lacks it."""
        content = files.read_bytes(self.folder / name)
        if content is not None and not self._is(name, content):
            raise InputError(
                f"{self.folder / name} is damaged. Run the sweep again to compute that trial anew, or "
                "delete the file to do without it."
            )
        return migrate_curves(content) if content and name == CURVES else content

    def _is(self, name: Attachment, content: files.Bytes) -> bool:
        return files.digest(name, content) == self.sha256.get(name)


def _name(text: str) -> str:
    """Intern a name, so that all the results that have it share one object."""
    return sys.intern(valid_utf8(text))


def _bounded_metrics(metrics: Mapping[str, float | None]) -> dict[str, float | None]:
    return {_name(k): None if v and abs(v) > LARGEST_METRIC else v for k, v in metrics.items()}


def _status(folder: Path, name: str) -> os.stat_result | None:
    try:
        return os.stat(f"{folder}/{name}")  # noqa: PTH116 (pathlib is twice as slow)
    except OSError:
        return None

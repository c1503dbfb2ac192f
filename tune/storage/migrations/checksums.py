"""The checksums of a result's files, of which the first release wrote none."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from seqml.protocols.metrics import summarise
from tune.storage import files


class InferredChecksums(Mapping[str, str]):
    """The checksum of each file as it lies, if it agrees with the result. Files are read on demand."""

    def __init__(self, record: Mapping[str, Any], folder: Path) -> None:
        self._record = record
        self._folder = folder

    def __getitem__(self, name: str) -> str:
        content = files.read_bytes(self._folder / name)
        if content is None or not self._is_plausible(name, content):
            raise KeyError(name)
        return files.digest(name, content)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._record["sizes"] if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _is_plausible(self, name: str, content: bytes) -> bool:
        if name == "weights.safetensors":
            return len(content) == self._record["sizes"].get(name) and content[8:9] == b"{"
        try:
            stored = json.loads(content)
            return name != "scores.json" or all(
                self._record["metrics"][prefix + metric] == value
                for prefix in ("", "val_")
                for metric, value in summarise(stored[f"{prefix}matrix"]).items()
            )
        except (ValueError, TypeError, LookupError):
            return False

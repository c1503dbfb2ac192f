"""A trial's state as it is stored: a pickle, and the large arrays that it names by their hashes."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import safetensors.numpy


@dataclass(frozen=True)
class State:
    pickled: bytes = field(repr=False)
    imports: tuple[str, ...]
    """The user's modules that the trial had imported."""
    uses: tuple[str, ...] = field(repr=False)
    arrays: Mapping[str, bytes] = field(repr=False)
    """Those of `uses` that come with it. A stored stage leaves out the arrays of the stage before it."""

    @property
    def checksum(self) -> str:
        return hashlib.sha256(self.pickled).hexdigest()

    def without(self, arrays: Collection[str]) -> Self:
        return replace(self, arrays={name: x for name, x in self.arrays.items() if name not in arrays})

    def to_bytes(self) -> bytes:
        """Return it as a safetensors file."""
        parts = {
            "pickle": self.pickled,
            "index": json.dumps([self.imports, self.uses]).encode(),
            **self.arrays,
        }
        return safetensors.numpy.save({name: np.frombuffer(part, np.uint8) for name, part in parts.items()})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        parts = {name: part.tobytes() for name, part in safetensors.numpy.load(content).items()}
        imports, uses = json.loads(parts.pop("index"))
        return cls(parts.pop("pickle"), tuple(imports), tuple(uses), parts)

"""A trial's state as it is stored: a pickle, and the large arrays that it names by their hashes."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

Bytes = bytes | memoryview


@dataclass(frozen=True)
class State:
    pickled: Bytes = field(repr=False)
    imports: tuple[str, ...]
    """The user's modules that the trial had imported."""
    uses: tuple[str, ...] = field(repr=False)
    arrays: Mapping[str, Bytes] = field(repr=False)
    """Those of `uses` that come with it. A stored stage leaves out the arrays of the stage before it."""

    @property
    def checksum(self) -> str:
        return hashlib.sha256(self.pickled).hexdigest()

    def without(self, arrays: Collection[str]) -> Self:
        return replace(self, arrays={name: x for name, x in self.arrays.items() if name not in arrays})

    def pieces(self) -> list[Bytes]:
        """Return it as the pieces of a safetensors file. That library would copy every array twice."""
        parts = {
            "pickle": self.pickled,
            "index": json.dumps([self.imports, self.uses]).encode(),
            **self.arrays,
        }
        layout, end = {}, 0
        for name, part in parts.items():
            layout[name] = {
                "dtype": "U8",
                "shape": [len(part)],
                "data_offsets": [end, end := end + len(part)],
            }
        header = json.dumps(layout).encode()
        return [len(header).to_bytes(8, "little"), header, *parts.values()]

    def to_bytes(self) -> bytes:
        return b"".join(self.pieces())

    @classmethod
    def from_bytes(cls, content: Bytes) -> Self:
        """Return a state whose parts are views of the content."""
        start = 8 + int.from_bytes(content[:8], "little")
        layout, body = json.loads(bytes(content[8:start])), memoryview(content)[start:]
        parts = {name: body[slice(*entry["data_offsets"])] for name, entry in layout.items()}
        imports, uses = json.loads(bytes(parts.pop("index")))
        return cls(parts.pop("pickle"), tuple(imports), tuple(uses), parts)

"""A trial's random numbers: a named NumPy stream for each purpose, so that no purpose disturbs another.

Nothing reads torch's or NumPy's global generators, and a seed gives the same draws on every device.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from seqml.deferred import torch


def generator(*key: int | str) -> np.random.Generator:
    return np.random.default_rng(
        [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in key]
    )


class Streams:
    def __init__(self, seed: int, device: torch.device, dtype: torch.dtype) -> None:
        self.seed, self.device, self.dtype = seed, device, dtype
        self._open: dict[str, np.random.Generator] = {}

    def __getitem__(self, name: str) -> np.random.Generator:
        if name not in self._open:
            self._open[name] = generator(name, "stream", self.seed)
        return self._open[name]

    def fresh(self, name: str, number: int) -> np.random.Generator:
        """A generator that starts anew at each call, apart from every stream."""
        return generator(name, "fresh", number, self.seed)

    def draw(self, name: str, make: Callable[[np.random.Generator], Any]) -> torch.Tensor:
        """`make` of the named stream, as a tensor on the device."""
        return self.send(make(self[name]))

    def send(self, values: Any) -> torch.Tensor:
        """Copy numbers to the device, real ones in the trial's dtype, without waiting for the device."""
        tensor = torch.from_numpy(np.asarray(values))
        if tensor.is_floating_point():
            tensor = tensor.to(self.dtype)
        if self.device.type == "cuda":
            tensor = tensor.pin_memory()
        return tensor.to(self.device, non_blocking=True)

    def state(self) -> dict[str, Any]:
        return {name: stream.bit_generator.state for name, stream in self._open.items()}

    def load(self, state: dict[str, Any]) -> None:
        self._open.clear()
        for name, position in state.items():
            self[name].bit_generator.state = position

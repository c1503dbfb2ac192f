"""A trial's random numbers: a named NumPy stream for each purpose, so that no purpose disturbs another.

No built-in method reads a global generator, and a seed gives the same draws on every device.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
        self._diversion: Callable[..., torch.Tensor] | None = None

    def __getitem__(self, name: str) -> np.random.Generator:
        if name not in self._open:
            self._open[name] = generator(name, "stream", self.seed)
        return self._open[name]

    def fresh(self, name: str, number: int) -> np.random.Generator:
        """A generator that starts anew at each call, apart from every stream."""
        return generator(name, "fresh", number, self.seed)

    def draw(self, name: str, make: Callable[[np.random.Generator], Any]) -> torch.Tensor:
        """`make` of the named stream, as a tensor on the device."""
        return self._diversion(name, make) if self._diversion else self.send(make(self[name]))

    @contextmanager
    def diverted(self, draw: Callable[..., torch.Tensor]) -> Iterator[None]:
        """Let `draw` answer in place of our own."""
        self._diversion = draw
        try:
            yield
        finally:
            self._diversion = None

    def send(self, values: Any) -> torch.Tensor:
        """Copy numbers to the device, real ones in the trial's dtype, without waiting for the device."""
        return self.pinned(values).to(self.device, non_blocking=True)

    def pinned(self, values: Any) -> torch.Tensor:
        """The numbers on the host, ready for such a copy."""
        tensor = torch.from_numpy(np.asarray(values))
        if tensor.is_floating_point():
            tensor = tensor.to(self.dtype)
        return tensor.pin_memory() if self.device.type == "cuda" else tensor

    def state(self) -> dict[str, Any]:
        return {name: stream.bit_generator.state for name, stream in self._open.items()}

    def load(self, state: dict[str, Any]) -> None:
        self._open.clear()
        for name, position in state.items():
            self[name].bit_generator.state = position

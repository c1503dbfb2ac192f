"""The data that a trial has on its GPU: only what the work at hand reads."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

from seqml.deferred import torch
from seqml.devices import is_gpu

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.data.episodes import Sampler

BOUNDARY = 512


class DeviceCache:
    """Copies of the host's tensors, in one block that is taken at the start and used again and again.

    What does not fit in the block gets memory of its own. A CPU reads the host's tensors where they are.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._work: Hashable = None
        self._held: dict[int, tuple[Tensor, Tensor]] = {}
        self.reserve([])

    def reserve(self, groups: Iterable[Iterable[Sampler]]) -> None:
        """Take room for the largest of these groups, whose samplers are used together, before any is used."""
        groups = groups if is_gpu(self.device) else []
        sizes = [sum(_size(x) for sampler in group for x in sampler.needs()) for group in groups]
        self._block = self._free = torch.empty(max(sizes, default=0), dtype=torch.uint8, device=self.device)

    def switch_to(self, work: Hashable) -> None:
        """Let go of what other work read. A CUDA graph that was recorded before must not be replayed."""
        if work == self._work:
            return
        self._work, self._held, self._free = work, {}, self._block

    def get(self, host: Tensor) -> Tensor:
        """Return its copy, until the work changes."""
        if not is_gpu(self.device):
            return host
        if id(host) not in self._held:
            if _size(host) <= len(self._free):
                room, self._free = self._free[: host.nbytes], self._free[_size(host) :]
            else:
                room = self._block.new_empty(host.nbytes)
            self._held[id(host)] = host, room.view(host.dtype).view(host.shape).copy_(host)
        return self._held[id(host)][1]


def _size(tensor: Tensor) -> int:
    return -(-tensor.nbytes // BOUNDARY) * BOUNDARY

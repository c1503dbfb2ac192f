"""A module's running statistics, kept for each domain."""

from collections.abc import Set
from typing import Self

import torch
from torch import Tensor, nn

from seqml.errors import InputError
from seqml.networks.layout import Layout

SPECTRAL_NORM = ("_u", "_v")
"""Buffers with these endings follow the weights, which domains share, and not the images."""


class PastStatistics:
    """The module's own buffers are the current domain's. `table` has a flat row for each domain before it."""

    def __init__(self, buffers: dict[str, Tensor], domains: int) -> None:
        self.layout = Layout({name: tuple(buffer.shape) for name, buffer in buffers.items()})
        self.table = self._row(buffers).repeat(domains, 1)

    @classmethod
    def of(cls, module: nn.Module, held: Set[nn.Module], domains: int) -> Self | None:
        """Make room for every buffer that training may move. None if there is none."""
        buffers = {
            name: buffer
            for name, buffer in module.named_buffers()
            if buffer.is_floating_point()
            and buffer.numel()
            and not name.endswith(SPECTRAL_NORM)
            and module.get_submodule(name.rpartition(".")[0]) not in held
        }
        return cls(buffers, domains) if buffers else None

    def read(self, domain: int | Tensor) -> dict[str, Tensor]:
        """Return copies of a domain's buffers."""
        row = self.table[domain].flatten()
        return {name: part.clone() for name, part in self.layout.split(row).items()}

    def write(self, domain: int | Tensor, buffers: dict[str, Tensor]) -> None:
        self.table[domain] = self._row(buffers)

    def _row(self, buffers: dict[str, Tensor]) -> Tensor:
        for name, shape in self.layout.shapes.items():
            if buffers[name].shape != shape:
                raise InputError(
                    f"backbone: its buffer {name} has changed its shape from {shape}, and so cannot be kept "
                    "for each domain. Give it its full size from the start."
                )
        return torch.cat([buffers[name].detach().flatten() for name in self.layout.shapes])

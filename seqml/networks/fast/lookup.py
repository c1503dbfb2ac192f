"""Episodes share their images, so each image is embedded once and episodes look it up."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqml.data.episodes import TURNS, Episodes, Sampler, labels
from seqml.networks.norm import Norm
from seqml.networks.trunk import Trunk

EPISODES_AT_ONCE = 8
IMAGES_AT_ONCE = 256
TABLE_BYTES = 640 * 2**20
"""Past this, the episodes are served from several smaller tables in turn."""
FROZEN_AT_ONCE = 20


@dataclass(frozen=True)
class FrozenSampler(Sampler):
    """Keeps a frozen backbone's features of the images that it has served.

    An image is always embedded in the same batch, so its rounding does not depend on when it is first drawn.
    """

    backbone: Trunk
    alive: Callable[[], None]

    def needs(self) -> list[Tensor]:
        return [*super().needs(), self._table[0]]

    @torch.no_grad()
    def features(self, index: Tensor) -> Tensor:
        table, done = self._device_cache.get(self._table[0], written=True), self._table[1]
        for batch in {*(index.flatten() // FROZEN_AT_ONCE).tolist()} - done:
            rows = torch.arange(batch * FROZEN_AT_ONCE, min((batch + 1) * FROZEN_AT_ONCE, len(table)))
            rows = rows.to(self.device)
            table[rows] = self.backbone.features(self.inputs(self.items(rows)), Norm.RUNNING).to(table)
            done.add(batch)
            self.alive()
        return table[index]

    @torch.no_grad()
    def fake_features(self) -> float:
        """Fill the table with copies of one batch, and return the seconds that all batches would take."""
        table, done = self._table
        index = torch.arange(min(FROZEN_AT_ONCE, len(table)), device=self.device)
        for _ in range(2):  # The first is the warm-up.
            began = time.perf_counter()
            batch = self.backbone.features(self.inputs(self.items(index)), Norm.RUNNING).to(table)
            seconds = time.perf_counter() - began
        self._device_cache.switch_to(object())  # A GPU lets go of this sampler's images.
        torch.index_select(batch, 0, torch.arange(len(table)) % len(batch), out=table)
        done.update(range(len(table) // FROZEN_AT_ONCE + 1))
        return seconds * len(table) / len(batch)

    @cached_property
    def _table(self) -> tuple[Tensor, set[int]]:
        count = len(self.split.images) * (TURNS if self.rotate else 1)
        return torch.empty(count, *self.backbone.shape, dtype=self.dtype, device="cpu"), set()


def looked_up(
    sampler: Sampler,
    index: NDArray[np.int64],
    stages: Sequence[Callable[[Tensor], Tensor]],
    domain: int,
    alive: Callable[[], None],
) -> Iterator[Episodes]:
    """The episodes of `index`, a few at a time, after `stages`: the trunk, and perhaps the head."""

    def send(numbers: NDArray[np.int64]) -> Tensor:
        return torch.from_numpy(numbers).to(sampler.device)

    def embed(images: Tensor) -> Tensor:
        known = sampler.features(images)
        x = stages[0](sampler.inputs(sampler.items(images))) if known is None else known
        for stage in stages[1:]:
            x = stage(x)
        return x.movedim(1, -1)

    if not stages:
        yield from (sampler.episodes(chunk, domain) for chunk in send(index).split(EPISODES_AT_ONCE))
        return
    query_labels = labels([sampler.queries] * sampler.ways, sampler.device)
    like = embed(send(index[0, 0, :1]))
    room = TABLE_BYTES // like.nbytes
    size = len(index) if len(np.unique(index)) <= room else max(1, room // index[0].size)
    for first in range(0, len(index), size):
        served = index[first : first + size]
        images, rows = np.unique(served, return_inverse=True)
        table = like.new_empty(len(images), *like.shape[1:])
        for batch, part in zip(send(images).split(IMAGES_AT_ONCE), table.split(IMAGES_AT_ONCE), strict=True):
            part.copy_(embed(batch))
            alive()
        for chunk in send(rows.reshape(served.shape)).split(EPISODES_AT_ONCE):
            parts = chunk.split([sampler.shots, sampler.queries], dim=2)
            support, query = (table[part.flatten(1)].movedim(-1, 2) for part in parts)
            yield Episodes(support, query, (sampler.shots,) * sampler.ways, query_labels, domain)

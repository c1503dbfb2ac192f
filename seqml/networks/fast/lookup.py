"""Episodes share their images, so each image is embedded once and episodes look it up."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqml.data.episodes import TURNS, Episodes, Sampler, labels
from seqml.networks.fast.stored_features import features_path, stored_features
from seqml.networks.module import ModuleTrunk
from seqml.networks.norm import Norm
from seqml.networks.trunk import Trunk

EPISODES_AT_ONCE = 8
IMAGES_AT_ONCE = 256
TABLE_BYTES = 640 * 2**20
"""Past this, the episodes are served from several smaller tables in turn."""
FROZEN_AT_ONCE = 20


@dataclass(frozen=True)
class FrozenSampler(Sampler):
    """Embeds its whole split when that is first read. A frozen backbone's features serve later trials too."""

    backbone: Trunk
    alive: Callable[[], None]

    def needs(self) -> list[Tensor]:
        return [*super().needs(), self._blank("meta")]

    def features(self, index: Tensor) -> Tensor:
        return self._device_cache.get(self._table)[index]

    @cached_property
    def _table(self) -> Tensor:
        path = self._path()
        return stored_features(path, self._embed_all, self.alive) if path else self._embed_all()

    def fake_features(self) -> float:
        """Fill the table with copies of one batch, and return the seconds that all batches would take."""
        table, path = self._blank(), self._path()
        if not len(table) or (path and path.exists()):
            return 0.0
        for _ in range(2):  # The first is the warm-up.
            began = time.perf_counter()
            batch = self._embed(torch.arange(min(FROZEN_AT_ONCE, len(table)))).to(table)
            seconds = time.perf_counter() - began
        self._device_cache.switch_to(object())  # A GPU lets go of this sampler's images.
        vars(self)["_table"] = batch[torch.arange(len(table)) % len(batch)]
        return seconds * len(table) / len(batch)

    def _path(self) -> Path | None:
        if not (isinstance(self.backbone, ModuleTrunk) and self.backbone.frozen):
            return None
        return features_path(self.backbone, self.split.images, self.rotate)

    def _embed_all(self) -> Tensor:
        table = self._blank()
        order = torch.arange(len(table))
        if self.split.kind == "texts":  # Those of like length need little padding.
            order = torch.from_numpy(np.count_nonzero(self.split.images, 1).argsort(kind="stable"))
        for rows in order.split(FROZEN_AT_ONCE):
            table[rows] = self._embed(rows).to(table)
            self.alive()
        return table

    @torch.no_grad()
    def _embed(self, rows: Tensor) -> Tensor:
        return self.backbone.features(self.inputs(self.items(rows.to(self.device))), Norm.RUNNING)

    def _blank(self, device: str = "cpu") -> Tensor:
        count = len(self.split.images) * (TURNS if self.rotate else 1)
        return torch.empty(count, *self.backbone.shape, dtype=self.dtype, device=device)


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

"""Evaluation episodes share their images, so each image is embedded once and episodes look it up."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqml.data.episodes import Episodes, Sampler

EPISODES_AT_ONCE = 8
IMAGES_AT_ONCE = 256
TABLE_BYTES = 640 * 2**20
"""Past this, the episodes are served from several smaller tables in turn."""


def looked_up(
    sampler: Sampler,
    index: NDArray[np.int64],
    stages: Sequence[Callable[[Tensor], Tensor]],
    domain: int,
    alive: Callable[[], None],
) -> Iterator[Episodes]:
    """The episodes of `index`, a few at a time, after `stages`, which must treat each image by itself."""

    def send(numbers: NDArray[np.int64]) -> Tensor:
        return torch.from_numpy(numbers).to(sampler.device)

    def embed(images: Tensor) -> Tensor:
        x = sampler.images(sampler.pixels(images))
        for stage in stages:
            x = stage(x)
        return x.movedim(1, -1)

    if not stages:
        yield from (sampler.episodes(chunk, domain) for chunk in send(index).split(EPISODES_AT_ONCE))
        return
    like = embed(send(index[0, 0, :1]))
    room = TABLE_BYTES // like.nbytes
    size = len(index) if len(np.unique(index)) <= room else max(1, room // index[0].size)
    for first in range(0, len(index), size):
        served = index[first : first + size]
        images, rows = np.unique(served, return_inverse=True)
        table = like.new_empty(len(images), *like.shape[1:])
        for own, part in zip(send(images).split(IMAGES_AT_ONCE), table.split(IMAGES_AT_ONCE), strict=True):
            part.copy_(embed(own))
            alive()
        for chunk in send(rows.reshape(served.shape)).split(EPISODES_AT_ONCE):
            parts = chunk.split([sampler.shots, sampler.queries], dim=2)
            support, query = (table[part.flatten(1)].movedim(-1, 2) for part in parts)
            yield Episodes(support, query, domain)

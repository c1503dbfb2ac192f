"""Few-shot episodes: drawn as indices on the host, gathered as pixels on the device."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from seqml.data.resident import Resident
from seqml.deferred import torch

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.data.dataset import Split

TURNS = 4


@dataclass(frozen=True)
class Episodes:
    """`support` is (episodes, ways * shots, ...) and `query` (episodes, ways * queries, ...), class by class.

    They hold images, (channels, H, W) in [0, 1], or what a network has made of them. `domain` chooses the
    head; it is a one-element tensor where it was drawn at random.
    """

    support: Tensor
    query: Tensor
    domain: int | Tensor = 0
    remembered: bool = False
    """Whether they come from the memory of a past domain."""
    _known: tuple[Tensor, Tensor, tuple[int, int]] | None = field(default=None, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.support)

    def pick(self, index: int | Tensor) -> Episodes:
        """One episode, as a batch of one."""

        def one(x: Tensor) -> Tensor:
            return x[index : index + 1] if isinstance(index, int) else x.index_select(0, index)

        picked, known = replace(self, support=one(self.support), query=one(self.query)), self.known_features()
        return picked if known is None else picked.knowing(one(known.support), one(known.query))

    def knowing(self, support: Tensor, query: Tensor) -> Episodes:
        """Attach a frozen backbone's features. A copy by `replace` lacks them: its images may differ."""
        object.__setattr__(self, "_known", (support, query, (self.support._version, self.query._version)))
        return self

    def known_features(self) -> Episodes | None:
        """None also if the images were changed in place."""
        if self._known is None or self._known[2] != (self.support._version, self.query._version):
            return None
        return replace(self, support=self._known[0], query=self._known[1])

    @staticmethod
    def join(batches: Sequence[Episodes]) -> Episodes:
        """One batch of them all, under the first one's domain."""
        support, query = torch.cat([b.support for b in batches]), torch.cat([b.query for b in batches])
        return Episodes(support, query, batches[0].domain)


def labels(count: int, ways: int, device: torch.device) -> Tensor:
    """The labels of an episode's `count` support or query images."""
    return torch.arange(count, device=device) // (count // ways)


@dataclass(frozen=True)
class Sampler:
    """Draws episodes from one split. With `rotate`, each quarter turn of a class is a further class.

    Image i, turned k times, has the index k * N + i.
    """

    split: Split
    ways: int
    shots: int
    queries: int
    rotate: bool
    channels: int
    device: torch.device
    dtype: torch.dtype
    resident: Resident | None = field(default=None, kw_only=True)
    """The trial's. Without one, the split stays on the device once it is there."""

    def indices(self, rng: np.random.Generator, count: int, disjoint: bool = False) -> NDArray[np.int64]:
        """(count, ways, shots + queries). With `disjoint`, no class is in two of the episodes.

        Asking for more episodes leaves the first ones as they were.
        """
        counts, per_class = self.split.counts, self.shots + self.queries
        classes = len(counts) * (TURNS if self.rotate else 1)
        order = rng.permutation(classes)[: count * self.ways].reshape(count, self.ways) if disjoint else None
        index = np.empty((count, self.ways, per_class), np.int64)
        for episode in range(count):
            chosen = rng.choice(classes, self.ways, replace=False) if order is None else order[episode]
            for label, drawn in enumerate(chosen.tolist()):
                within = rng.choice(counts[drawn % len(counts)], per_class, replace=False)
                index[episode, label] = self._starts[drawn] + within
        return index

    def classes(self, index: NDArray[np.int64]) -> NDArray[np.int64]:
        """The class of each of these images."""
        return np.searchsorted(self._starts, index, "right") - 1

    def episodes(self, index: Tensor, domain: int = 0) -> Episodes:
        return self.divide(self.pixels(index), self.features(index), domain)

    def needs(self) -> list[Tensor]:
        """What it has on the device while it is used."""
        return [self._stored]

    def features(self, index: Tensor) -> Tensor | None:
        """A frozen backbone's, (*index.shape, size), if there is one."""
        return None

    def pixels(self, index: Tensor) -> Tensor:
        """uint8, (*index.shape, H, W, channels as stored)."""
        stored = self._resident.of(self._stored)
        pixels = stored.index_select(0, index.flatten() % len(stored))
        if self.rotate:
            source = self._turned.index_select(0, index.flatten() // len(stored))
            pixels = pixels.flatten(1).gather(1, source)
        return pixels.view(*index.shape, *stored.shape[1:])

    def divide(
        self, pixels: Tensor, features: Tensor | None, domain: int | Tensor, remembered: bool = False
    ) -> Episodes:
        """Episodes from pixels of shape (..., ways, shots + queries, H, W, channels as stored)."""
        sizes = [self.shots, self.queries]
        support, query = (self.images(part.flatten(-5, -4)) for part in pixels.split(sizes, dim=-4))
        episodes = Episodes(support, query, domain, remembered)
        if features is None:
            return episodes
        return episodes.knowing(*(part.flatten(-3, -2) for part in features.split(sizes, dim=-2)))

    def images(self, pixels: Tensor) -> Tensor:
        """(..., channels, H, W) in [0, 1], with the channels last in memory."""
        pixels = pixels.expand(*pixels.shape[:-1], self.channels)
        return pixels.to(self.dtype, memory_format=torch.contiguous_format).div_(255).movedim(-1, -3)

    @cached_property
    def _starts(self) -> list[int]:
        sizes = self.split.counts * (TURNS if self.rotate else 1)
        return np.cumsum((0, *sizes[:-1])).tolist()

    @cached_property
    def _stored(self) -> Tensor:
        with warnings.catch_warnings():
            # The array is shared and read-only. It is only ever gathered from.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return torch.from_numpy(self.split.images)

    @cached_property
    def _resident(self) -> Resident:
        return self.resident or Resident(self.device)

    @cached_property
    def _turned(self) -> Tensor:
        """For each turn, where each value of a flattened image comes from."""
        shape = self.split.images.shape[1:]
        positions = torch.arange(int(np.prod(shape)), device=self.device).view(shape)
        return torch.stack([positions.rot90(turn).flatten() for turn in range(TURNS)])

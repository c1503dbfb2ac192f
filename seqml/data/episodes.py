"""Few-shot episodes: drawn as indices on the host, gathered as items on the device."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from seqml.data.device_cache import DeviceCache
from seqml.data.items import TEXT_BYTES
from seqml.deferred import torch

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.data.dataset import Split

TURNS = 4


@dataclass(frozen=True)
class Episodes:
    """A batch of few-shot problems. `support` and `query` are (episodes, items, ...).

    An item is an input of the network, such as an image, (channels, H, W) in [0, 1], or what the network has
    made of one. All episodes of a batch have the same labels.
    """

    support: Tensor
    query: Tensor
    shots: tuple[int, ...]
    """How many support items each class has. They come class by class."""
    query_labels: Tensor
    domain: int | Tensor = 0
    """Chooses the head. It is a one-element tensor where it was drawn at random."""
    remembered: bool = False
    """Whether they come from the memory of a past domain."""
    _known: tuple[Tensor, Tensor, tuple[int, int]] | None = field(default=None, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.support)

    @property
    def support_labels(self) -> Tensor:
        return labels(self.shots, self.support.device)

    def support_targets(self) -> Tensor:
        """Return the support labels, one-hot: (items, ways)."""
        like = self.support
        return torch.eye(len(self.shots), dtype=like.dtype, device=like.device)[self.support_labels]

    def with_items(self, support: Tensor, query: Tensor) -> Episodes:
        """Return the same episodes with other items, such as their features."""
        return Episodes(support, query, self.shots, self.query_labels, self.domain, self.remembered)

    def pick(self, index: int | Tensor) -> Episodes:
        """Return one episode, as a batch of one."""

        def one(x: Tensor) -> Tensor:
            return x[index : index + 1] if isinstance(index, int) else x.index_select(0, index)

        picked, known = replace(self, support=one(self.support), query=one(self.query)), self.known_features()
        return picked if known is None else picked.knowing(one(known.support), one(known.query))

    def knowing(self, support: Tensor, query: Tensor) -> Episodes:
        """Attach a frozen backbone's features. A copy by `replace` lacks them: its items may differ."""
        object.__setattr__(self, "_known", (support, query, (self.support._version, self.query._version)))
        return self

    def known_features(self) -> Episodes | None:
        """Return those features, unless the items were changed in place."""
        if self._known is None or self._known[2] != (self.support._version, self.query._version):
            return None
        return self.with_items(*self._known[:2])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_known": self.known_features()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A restored tensor counts its changes anew."""
        vars(self).update(state)
        if known := state["_known"]:
            self.knowing(known.support, known.query)

    @staticmethod
    def join(batches: Sequence[Episodes]) -> Episodes:
        """Return one batch of them all, under the first one's domain."""
        support, query = torch.cat([b.support for b in batches]), torch.cat([b.query for b in batches])
        return replace(batches[0].with_items(support, query), remembered=False)


def labels(counts: Sequence[int], device: torch.device) -> Tensor:
    """Return the labels of items that come class by class, so many of each."""
    if len(set(counts)) == 1:  # This needs no copy to the device.
        return torch.arange(sum(counts), device=device) // counts[0]
    return torch.repeat_interleave(torch.tensor(counts, device=device))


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
    device_cache: DeviceCache | None = field(default=None, kw_only=True)
    """The trial's. Without one, the split stays on the device once it is there."""

    @property
    def class_count(self) -> int:
        return len(self._starts)

    def indices(self, rng: np.random.Generator, count: int, disjoint: bool = False) -> NDArray[np.int64]:
        """(count, ways, shots + queries). With `disjoint`, no class is in two of the episodes.

        Asking for more episodes leaves the first ones as they were.
        """
        counts, classes, per_class = self.split.counts, self.class_count, self.shots + self.queries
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
        return self.divide(self.items(index), self.features(index), domain)

    def needs(self) -> list[Tensor]:
        """What it has on the device while it is used."""
        return [self._stored]

    def features(self, index: Tensor) -> Tensor | None:
        """A frozen backbone's, (*index.shape, size), if there is one."""
        return None

    def items(self, index: Tensor) -> Tensor:
        """Return them as they are stored, (*index.shape, ...). An image is uint8, (H, W, channels)."""
        stored = self._device_cache.get(self._stored)
        items = stored.index_select(0, index.flatten() % len(stored))
        if self.rotate:
            source = self._turned.index_select(0, index.flatten() // len(stored))
            items = items.flatten(1).gather(1, source)
        return items.view(*index.shape, *stored.shape[1:])

    def divide(
        self, items: Tensor, features: Tensor | None, domain: int | Tensor, remembered: bool = False
    ) -> Episodes:
        """Make episodes of stored items, (..., ways, shots + queries, ...)."""
        axis = items.dim() - self.split.images.ndim

        def parts(x: Tensor) -> list[Tensor]:
            return [part.flatten(axis - 1, axis) for part in x.split([self.shots, self.queries], axis)]

        support, query = map(self.inputs, parts(items))
        query_labels = labels([self.queries] * self.ways, self.device)
        episodes = Episodes(support, query, (self.shots,) * self.ways, query_labels, domain, remembered)
        return episodes if features is None else episodes.knowing(*parts(features))

    def widened(self, items: Tensor) -> Tensor:
        """Give stored items a shape that all data sets share: the network's channels, or TEXT_BYTES."""
        if self.split.kind == "texts":
            return torch.nn.functional.pad(items, (0, TEXT_BYTES - items.shape[-1]))
        return items.expand(*items.shape[:-1], self.channels) if self.split.kind == "images" else items

    def inputs(self, items: Tensor) -> Tensor:
        """Return stored items as a network takes them. Images have their channels last in memory."""
        items = self.widened(items)
        if self.split.kind == "images":
            return items.to(self.dtype, memory_format=torch.contiguous_format).div_(255).movedim(-1, -3)
        return items.to(self.dtype) if items.is_floating_point() else items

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
    def _device_cache(self) -> DeviceCache:
        return self.device_cache or DeviceCache(self.device)

    @cached_property
    def _turned(self) -> Tensor:
        """For each turn, where each value of a flattened image comes from."""
        shape = self.split.images.shape[1:]
        positions = torch.arange(int(np.prod(shape)), device=self.device).view(shape)
        return torch.stack([positions.rot90(turn).flatten() for turn in range(TURNS)])

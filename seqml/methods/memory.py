"""The task memory: a few whole training episodes of each past domain."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from seqml.config.fields import Count
from seqml.deferred import torch
from seqml.devices import is_gpu
from seqml.errors import InputError
from seqml.methods.base import Method, MethodOptions

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.data.episodes import Episodes, Sampler
    from seqml.rng import Streams


class MemoryOptions(MethodOptions):
    memory_tasks: Count = 6
    memory_bn_update: Literal["own_domain", "none"] = "own_domain"

    @property
    def track(self) -> bool:
        """Whether remembered episodes update the running batch-norm statistics of their own domain's head."""
        return self.memory_bn_update == "own_domain"


class Memory:
    """`size` episodes a domain. They follow from the seed alone, so a checkpoint need not hold them."""

    def __init__(
        self,
        samplers: Sequence[Sampler],
        streams: Streams,
        size: int,
        augment: Callable[[Episodes, str], Episodes],
    ) -> None:
        self._samplers, self._streams, self.size, self._augment = samplers, streams, size, augment
        if is_gpu(streams.device) and size and len(samplers) > 1:
            _ = self._stored  # Now, as each domain's split has to take its turn on the device.

    @cached_property
    def _indices(self) -> list[NDArray[np.int64]]:
        """Each domain's remembered images. The last domain is never past, and is left out."""
        return [
            sampler.indices(self._streams.fresh("memory", domain), self.size)
            for domain, sampler in enumerate(self._samplers[:-1])
        ]

    @cached_property
    def _stored(self) -> tuple[Tensor, Tensor | None]:
        """Stored items, (domains * size, ways, shots + queries, ...), and a frozen backbone's features."""
        items, features = [], []
        for domain, sampler in enumerate(self._samplers[:-1]):
            if sampler.device_cache:
                sampler.device_cache.switch_to(("train", domain))
            index = self._streams.send(self._indices[domain])
            items.append(sampler.widened(sampler.items(index)))
            if (known := sampler.features(index)) is not None:
                features.append(known)
        return torch.cat(items), torch.cat(features) if features else None

    def of_domain(self, domain: int, count: int) -> Episodes:
        """`count` different episodes of one past domain, or all that there are, in random order."""
        slots = self._pick(self.size, count) + domain * self.size
        return self._episodes(slots, domain)

    def of_any(self, past: int, count: int) -> list[Episodes]:
        """`count` different episodes, or all, drawn uniformly from the first `past` domains' memories."""
        return [self.at(slot) for slot in self.slots(past, count).split(1)]

    def slots(self, past: int, count: int) -> Tensor:
        """The places of such a draw. Domain d has the `size` slots from d * size."""
        return self._pick(past * self.size, count)

    def at(self, slot: Tensor) -> Episodes:
        """The episode in one slot, which is a tensor of one element."""
        return self._episodes(slot, slot // self.size)

    def dealt(self, past: int) -> Episodes:
        """A new episode of one of the first `past` domains, from the images of all its remembered ones."""
        places = self._draw(lambda rng: self._deal(rng, int(rng.integers(past))))
        items = self._stored[0].flatten(0, 2).index_select(0, places.flatten())
        domain = places[0, :1] // (self.size * places.numel())
        return self._remembered(items.unflatten(0, (1, *places.shape)), None, domain)

    def _deal(self, rng: np.random.Generator, domain: int) -> NDArray[np.int64]:
        """Places among all stored images, (ways, shots + queries).

        A hand is what one episode holds of one class. They are shuffled, and a class's second is passed
        over. Hands are never merged, as two may hold the same image.
        """
        index = self._indices[domain]
        _, ways, images = index.shape
        classes = self._samplers[domain].classes(index[:, :, 0].ravel())
        order = rng.permutation(len(classes))
        hands = order[np.sort(np.unique(classes[order], return_index=True)[1])[:ways]]
        return rng.permuted(domain * index.size + hands[:, None] * images + np.arange(images), axis=1)

    def _pick(self, stored: int, count: int) -> Tensor:
        return self._draw(lambda rng: rng.choice(stored, min(count, stored), replace=False))

    def _draw(self, make: Callable[[np.random.Generator], NDArray[np.int64]]) -> Tensor:
        if not self.size:
            raise InputError(
                "method: it uses self.memory, and has none. Give it `class Options(seqml.MemoryOptions)`."
            )
        return self._streams.draw("memory", make)

    def _episodes(self, slots: Tensor, domain: int | Tensor) -> Episodes:
        items, features = self._stored
        features = None if features is None else features.index_select(0, slots)
        return self._remembered(items.index_select(0, slots), features, domain)

    def _remembered(self, items: Tensor, features: Tensor | None, domain: int | Tensor) -> Episodes:
        return self._augment(self._samplers[0].divide(items, features, domain, remembered=True), "memory")


def replay_loss(method: Method, count: int) -> Tensor:
    """The mean loss of `count` episodes from all past domains' memories, each through its own head."""
    episodes = method.memory.of_any(method.domain, count)
    return torch.stack([method.learner.loss(episode, method.options.track) for episode in episodes]).mean()

"""The task memory: a few whole training episodes of each past domain."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence, Sized
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import model_serializer

from seqml.config.fields import Count, StrictCount
from seqml.deferred import torch
from seqml.errors import InputError
from seqml.methods.base import Method, MethodOptions

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.data.episodes import Episodes, Sampler
    from seqml.rng import Streams


Slots = NDArray[np.int64]


class MemoryOptions(MethodOptions):
    memory_tasks: Count = 6
    memory_size: StrictCount | None = None
    memory_bn_update: Literal["own_domain", "none"] = "own_domain"

    @property
    def track(self) -> bool:
        """Whether remembered episodes update the running batch-norm statistics of their own domain's head."""
        return self.memory_bn_update == "own_domain"

    @model_serializer(mode="wrap")
    def _applying(self, dump: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        return {
            key: value for key, value in dump(self).items() if key != "memory_tasks" or not self.memory_size
        }


class Memory:
    """Draws from episodes in numbered slots. A subclass decides which episodes those are."""

    _domains: list[int]
    """Each slot's domain, as the method knows it."""
    _indices: list[Slots]
    """Each slot's items within their split, (ways, shots + queries)."""
    _stored: list[Tensor]
    """The items themselves, (slots, ways, shots + queries, ...), and then a frozen backbone's features."""

    def __init__(
        self,
        samplers: Sequence[Sampler],
        streams: Streams,
        size: int,
        augment: Callable[[Episodes, str], Episodes],
    ) -> None:
        self._samplers, self._streams, self.size, self._augment = samplers, streams, size, augment
        self.arrived: list[int] = []
        """The slots that the latest step has filled."""

    # What methods use.

    def domains(self, past: int) -> list[int]:
        """Return those of the first `past` domains that it can replay."""
        return sorted({self._domains[slot] for slot in self._past_slots(past)})

    def of_domain(self, domain: int, count: int) -> Episodes:
        """`count` different episodes of one past domain, or all that there are, in random order."""
        return self._episodes(self._pick(self._slots_of(domain), count), domain)

    def of_any(self, past: int, count: int) -> list[Episodes]:
        """`count` different episodes, or all, drawn uniformly from the first `past` domains' memories."""
        return [self.at(slot) for slot in self.slots(past, count).split(1)]

    def slots(self, past: int, count: int) -> Tensor:
        """The places of such a draw."""
        return self._pick(self._past_slots(past), count)

    def at(self, slot: Tensor) -> Episodes:
        """The episode in one slot, which is a tensor of one element."""
        return self._episodes(slot, self._domain_at(slot))

    def dealt(self, past: int) -> Episodes:
        """A new episode of one of the first `past` domains, from the images of all its remembered ones."""
        domains = self.domains(past)
        places = self._draw(domains, lambda rng: self._deal(rng, domains[rng.integers(len(domains))]))
        items = self._stored[0].flatten(0, 2).index_select(0, places.flatten())
        domain = self._domain_at(places[0, :1] // places.numel())
        return self._remembered(domain, items.unflatten(0, (1, *places.shape)))

    # What the protocol uses.

    @property
    def held(self) -> int:
        """How many episodes it holds."""
        return len(self._domains)

    def offer(self, domain: int, batches: Iterable[Tensor]) -> None:
        """Take note of the episodes that a step has trained on, by their items' indices."""

    def state(self) -> dict[str, Any]:
        return {}

    def load(self, state: dict[str, Any]) -> None:
        pass

    def _gather(self, domain: int, indices: Slots) -> list[Tensor]:
        """Return rows for `_stored`."""
        sampler, index = self._samplers[domain], self._streams.send(indices)
        if sampler.device_cache:
            sampler.device_cache.switch_to(("train", domain))
        items, features = sampler.widened(sampler.items(index)), sampler.features(index)
        return [items] if features is None else [items, features]

    def _slots_of(self, domain: int) -> Slots:
        return np.flatnonzero(np.equal(self._domains, domain))

    def _past_slots(self, domain: int) -> Slots:
        return np.flatnonzero(np.less(self._domains, domain))

    def _domain_at(self, slot: Tensor) -> Tensor:
        return self._streams.send(self._domains)[slot]

    def _deal(self, rng: np.random.Generator, domain: int) -> Slots:
        """Places among all stored images, (ways, shots + queries).

        A hand is what one episode holds of one class. They are shuffled, and a class's second is passed
        over. Hands are never merged, as two may hold the same image.
        """
        slots = self._slots_of(domain)
        index = np.array([self._indices[slot] for slot in slots])
        _, ways, images = index.shape
        classes = self._samplers[domain].classes(index[:, :, 0].ravel())
        order = rng.permutation(len(classes))
        hands = order[np.sort(np.unique(classes[order], return_index=True)[1])[:ways]]
        hands = slots[hands // ways] * ways + hands % ways
        return rng.permuted(hands[:, None] * images + np.arange(images), axis=1)

    def _pick(self, slots: Slots, count: int) -> Tensor:
        return self._draw(slots, lambda rng: rng.choice(slots, min(count, len(slots)), replace=False))

    def _draw(self, choices: Sized, make: Callable[[np.random.Generator], Slots]) -> Tensor:
        if not self.size:
            raise InputError(
                "method: it uses self.memory, and has none. Give it `class Options(seqml.MemoryOptions)`."
            )
        if not len(choices):
            raise InputError(
                "method: it asks self.memory for episodes that it does not hold. "
                "Replay only the domains that self.memory.domains(self.domain) lists."
            )
        return self._streams.draw("memory", make)

    def _episodes(self, slots: Tensor, domain: int | Tensor) -> Episodes:
        return self._remembered(domain, *(table.index_select(0, slots) for table in self._stored))

    def _remembered(self, domain: int | Tensor, items: Tensor, features: Tensor | None = None) -> Episodes:
        return self._augment(self._samplers[0].divide(items, features, domain, remembered=True), "memory")


def replay_loss(method: Method, count: int) -> Tensor:
    """The mean loss of `count` episodes from all past domains' memories, each through its own head."""
    episodes = method.memory.of_any(method.domain, count)
    return torch.stack([method.learner.loss(episode, method.options.track) for episode in episodes]).mean()

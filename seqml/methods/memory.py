"""The task memory: a few whole training episodes of each past domain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from seqml.deferred import torch
from seqml.fields import Count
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

    def __init__(self, samplers: Sequence[Sampler], streams: Streams, size: int) -> None:
        self._samplers, self._streams, self.size = samplers, streams, size

    @cached_property
    def _pixels(self) -> Tensor:
        """(domains * size, ways, shots + queries, H, W, 3), without the last domain, which is never past."""
        stored = []
        for domain, sampler in enumerate(self._samplers[:-1]):
            index = sampler.indices(self._streams.fresh("memory", domain), self.size)
            stored.append(sampler.pixels(self._streams.send(index)).expand(-1, -1, -1, -1, -1, 3))
        return torch.cat(stored)

    def of_domain(self, domain: int, count: int) -> Episodes:
        """`count` different episodes of one past domain, or all that there are, in random order."""
        slots = self._pick(self.size, count) + domain * self.size
        return self._episodes(slots, domain)

    def of_any(self, past: int, count: int) -> list[Episodes]:
        """`count` different episodes, or all, drawn uniformly from the first `past` domains' memories."""
        return [
            self._episodes(slot, slot // self.size) for slot in self._pick(past * self.size, count).split(1)
        ]

    def _pick(self, stored: int, count: int) -> Tensor:
        return self._streams.draw("memory", lambda rng: rng.choice(stored, min(count, stored), replace=False))

    def _episodes(self, slots: Tensor, domain: int | Tensor) -> Episodes:
        return replace(self._samplers[0].divide(self._pixels.index_select(0, slots), domain), remembered=True)


def replay_loss(method: Method, count: int) -> Tensor:
    """The mean loss of `count` episodes from all past domains' memories, each through its own head."""
    episodes = method.memory.of_any(method.domain, count)
    return torch.stack([method.learner.loss(episode, method.options.track) for episode in episodes]).mean()

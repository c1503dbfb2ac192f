"""A memory that grows by the same number of episodes with each domain."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import starmap

import numpy as np
import torch
from torch import Tensor

from seqml.data.episodes import Episodes, Sampler
from seqml.devices import is_gpu
from seqml.methods.memory import Memory
from seqml.rng import Streams


class DomainMemory(Memory):
    """`size` episodes a domain. They follow from the seed alone, so a checkpoint need not hold them."""

    def __init__(
        self,
        samplers: Sequence[Sampler],
        streams: Streams,
        size: int,
        augment: Callable[[Episodes, str], Episodes],
    ) -> None:
        super().__init__(samplers, streams, size, augment)
        self._domains, self._indices = [], []
        for domain, sampler in enumerate(samplers[:-1]):  # The last is never past.
            self._domains += [domain] * size
            self._indices += list(sampler.indices(streams.fresh("memory", domain), size))
        if is_gpu(streams.device) and self.held:
            _ = self._stored  # Now, as each domain's split has to take its turn on the device.

    @cached_property
    def _stored(self) -> list[Tensor]:  # type: ignore[override]
        indices = np.split(np.array(self._indices), len(self._samplers) - 1)
        return [torch.cat(parts) for parts in zip(*starmap(self._gather, enumerate(indices)), strict=True)]

    def _domain_at(self, slot: Tensor) -> Tensor:
        """Without a copy to the device, which a CUDA graph could not record."""
        return slot // self.size

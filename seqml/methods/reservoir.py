"""One memory of a fixed size for the whole stream, in which each training episode is as likely to end."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqml.data.episodes import Episodes, Sampler
from seqml.errors import InputError
from seqml.methods.memory import Memory, Slots
from seqml.rng import Streams


class Reservoir(Memory):
    """Vitter's algorithm R. With `hidden` boundaries, all that it holds is of the method's one domain."""

    def __init__(
        self,
        samplers: Sequence[Sampler],
        streams: Streams,
        size: int,
        augment: Callable[[Episodes, str], Episodes],
        hidden: bool,
    ) -> None:
        super().__init__(samplers, streams, 0, augment)
        self.size, self._hidden = size, hidden
        self._seen, self._indices = 0, []

    def offer(self, domain: int, batches: Iterable[Tensor]) -> None:
        self.arrived = []
        for batch in batches:
            for index in batch.numpy(force=True):
                self._seen += 1
                full = self.held == self.size
                slot = int(self._streams["reservoir"].integers(self._seen)) if full else self.held
                if slot < self.size:
                    self._put(slot, domain, index)
                    self.arrived.append(slot)

    def _put(self, slot: int, domain: int, index: Slots) -> None:
        parts = self._gather(domain, index[None])
        if not self.held:
            self._stored = [part.new_empty(self.size, *part.shape[1:]) for part in parts]
        for table, part in zip(self._stored, parts, strict=True):
            table[slot] = part[0]
        self._domains[slot : slot + 1], self._indices[slot : slot + 1] = [domain], [index]

    def _domains_told(self) -> Slots:
        return np.zeros(self.held, np.int64) if self._hidden else super()._domains_told()

    def _past_slots(self, domain: int) -> Slots:
        return np.arange(self.held) if self._hidden else super()._past_slots(domain)

    def _domain_at(self, slot: Tensor) -> int | Tensor:
        return 0 if self._hidden else self._streams.send(self._domains)[slot]

    def dealt(self, past: int) -> Episodes:
        if self._hidden:
            raise InputError("method: memory.dealt() needs to know the domains, and `boundaries` are hidden")
        return super().dealt(past)

    def state(self) -> dict[str, Any]:
        """The items themselves are gathered again."""
        episodes = {"domains": list(self._domains), "indices": torch.from_numpy(np.array(self._indices))}
        return {"reservoir": {"seen": self._seen, "arrived": list(self.arrived), **episodes}}

    def load(self, state: dict[str, Any]) -> None:
        saved = state["reservoir"]
        self._seen, self.arrived, self._domains, self._indices = saved["seen"], saved["arrived"], [], []
        for slot, index in enumerate(saved["indices"].numpy(force=True)):
            self._put(slot, saved["domains"][slot], index)

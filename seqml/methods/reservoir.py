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
        super().__init__(samplers, streams, size, augment)
        self._hidden, self._seen = hidden, 0
        self._domains, self._indices, self._stored = [], [], []
        self._true_domains: list[int] = []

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
        self._stored = self._stored or [part.new_empty(self.size, *part.shape[1:]) for part in parts]
        for table, part in zip(self._stored, parts, strict=True):
            table[slot] = part[0]
        place = slice(slot, slot + 1)  # It may be just past the end.
        self._indices[place], self._true_domains[place] = [index], [domain]
        self._domains[place] = [0 if self._hidden else domain]

    def _past_slots(self, domain: int) -> Slots:
        return np.arange(self.held) if self._hidden else super()._past_slots(domain)

    def dealt(self, past: int) -> Episodes:
        if self._hidden:
            raise InputError("method: memory.dealt() needs to know the domains, and `boundaries` are hidden")
        return super().dealt(past)

    def state(self) -> dict[str, Any]:
        """The items themselves are gathered again."""
        domains, indices = list(self._true_domains), torch.from_numpy(np.array(self._indices))
        counts = {"seen": self._seen, "arrived": list(self.arrived)}
        return {"reservoir": {**counts, "domains": domains, "indices": indices}}

    def load(self, state: dict[str, Any]) -> None:
        saved = state["reservoir"]
        self._seen, self.arrived, domains = saved["seen"], saved["arrived"], saved["domains"]
        self._domains, self._true_domains = list(domains), list(domains)
        self._indices = list(saved["indices"].numpy(force=True))
        for slot in np.argsort(domains).tolist():  # A GPU then takes each domain's split once.
            self._put(slot, domains[slot], self._indices[slot])

"""Dark experience replay: remembered episodes should keep the logits that they had as they were stored."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from seqml.config.fields import NonNegative, Size
from seqml.deferred import torch
from seqml.methods.base import Method
from seqml.methods.memory import MemoryOptions

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.data.episodes import Episodes


class DER(Method):
    shares_beginnings = True
    task_free = True

    class Options(MemoryOptions):
        replay_tasks: Size = 3
        logit_weight: NonNegative = 0.1
        replay_weight: NonNegative = 0.0

    def setup(self) -> None:
        self.stored = self.trunk.new_zeros(0, self.config.ways * self.config.queries, self.config.ways)

    def begin_domain(self) -> None:
        if not self.options.memory_size:
            self.store(range(len(self.stored), self.domain * self.memory.size))

    def step(self) -> Tensor:
        self.store(self.memory.arrived)
        return super().step()

    def store(self, slots: Iterable[int]) -> None:
        """Keep the present logits of these episodes, in a row for each of the memory's slots."""
        for slot in slots:
            with torch.no_grad():
                z = self.logits(self.memory.at(self.context.streams.send([slot])), track=False)
            self.stored = torch.cat([self.stored[:slot], z, self.stored[slot + 1 :]])
            self.context.alive()

    def loss(self, batch: Episodes) -> Tensor:
        current, options = self.learner.loss(batch), self.options
        if not self.memory.domains(self.domain):
            return current
        slots = self.memory.slots(self.domain, options.replay_tasks)
        z = torch.cat([self.logits(self.memory.at(slot), track=options.track) for slot in slots.split(1)])
        drift = (z - self.stored.index_select(0, slots)).square().mean()
        return current + options.logit_weight * drift + options.replay_weight * self.learner.cross_entropy(z)

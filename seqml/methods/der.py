"""Dark experience replay: remembered episodes should keep the logits that they had as their domain ended."""

from __future__ import annotations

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

    class Options(MemoryOptions):
        replay_tasks: Size = 3
        logit_weight: NonNegative = 0.1
        replay_weight: NonNegative = 0.0

    def setup(self) -> None:
        self.stored = self.trunk.new_zeros(0, self.config.ways * self.config.queries, self.config.ways)

    def begin_domain(self) -> None:
        """Stores the logits of the domain just ended, a row for each of the memory's slots."""
        for slot in range(len(self.stored), self.domain * self.memory.size):
            with torch.no_grad():
                z = self.logits(self.memory.at(self.context.streams.send([slot])), track=False)
            self.stored = torch.cat([self.stored, z])
            self.context.alive()

    def loss(self, batch: Episodes) -> Tensor:
        current, options = self.learner.loss(batch), self.options
        if self.domain == 0:
            return current
        slots = self.memory.slots(self.domain, options.replay_tasks)
        z = torch.cat([self.logits(self.memory.at(slot), track=options.track) for slot in slots.split(1)])
        drift = (z - self.stored.index_select(0, slots)).square().mean()
        return current + options.logit_weight * drift + options.replay_weight * self.learner.cross_entropy(z)

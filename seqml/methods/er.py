"""Experience replay: train on remembered episodes together with the current ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

from seqml.config.fields import NonNegative, Size
from seqml.methods.base import Method
from seqml.methods.memory import MemoryOptions, replay_loss

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.data.episodes import Episodes


class ER(Method):
    shares_beginnings = True
    task_free = True

    class Options(MemoryOptions):
        replay_tasks: Size = 3
        replay_weight: NonNegative = 1.0

    def loss(self, batch: Episodes) -> Tensor:
        current = self.learner.loss(batch)
        if not self.memory.domains(self.domain):
            return current
        return current + self.options.replay_weight * replay_loss(self, self.options.replay_tasks)

"""Averaged gradient episodic memory: no gradient may point against the memory's."""

from __future__ import annotations

from typing import TYPE_CHECKING

from seqml.config.fields import Size
from seqml.deferred import torch
from seqml.methods.base import Method
from seqml.methods.memory import MemoryOptions, replay_loss

if TYPE_CHECKING:
    from torch import Tensor


class AGEM(Method):
    shares_beginnings = True
    task_free = True

    class Options(MemoryOptions):
        replay_tasks: Size = 3

    def step(self) -> Tensor:
        loss = self.loss(self.sample())
        g = list(self.gradients(loss, self.trunk, self.head))
        if self.memory.domains(self.domain):
            shared = (self.trunk, self.head) if self.network.shared_head else (self.trunk,)
            r = self.gradients(replay_loss(self, self.options.replay_tasks), *shared)
            projected = project(torch.cat(g[: len(shared)]), torch.cat(r))
            g[: len(shared)] = projected.split([len(weights) for weights in shared])
        self.update_trunk(g[0])
        self.descend("head", self.head, g[1])
        return loss


def project(g: Tensor, r: Tensor) -> Tensor:
    """g - (<g, r> / <r, r>) r where <g, r> < 0, else g."""
    length = r.dot(r)
    return g - g.dot(r).clamp(max=0) / length.where(length > 0, 1) * r

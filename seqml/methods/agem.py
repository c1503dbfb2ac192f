"""Averaged gradient episodic memory: no gradient may point against the memory's."""

from __future__ import annotations

from typing import TYPE_CHECKING

from seqml.fields import Count
from seqml.methods.base import Method
from seqml.methods.memory import MemoryOptions, replay_loss

if TYPE_CHECKING:
    from torch import Tensor


class AGEM(Method):
    class Options(MemoryOptions):
        replay_tasks: Count = 3

    def update_trunk(self, gradient: Tensor) -> None:
        if self.domain > 0:
            (r,) = self.gradients(replay_loss(self, self.options.replay_tasks), self.trunk)
            gradient = project(gradient, r)
        self.descend("trunk", self.trunk, gradient)


def project(g: Tensor, r: Tensor) -> Tensor:
    """g - (<g, r> / <r, r>) r where <g, r> < 0, else g."""
    length = r.dot(r)
    return g - g.dot(r).clamp(max=0) / length.where(length > 0, 1) * r

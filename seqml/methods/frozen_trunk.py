"""A control: the trunk learns the first domain only, and later domains train just their heads."""

from __future__ import annotations

from typing import TYPE_CHECKING

from seqml.methods.base import Method

if TYPE_CHECKING:
    from torch import Tensor


class FrozenTrunk(Method):
    shares_beginnings = True

    def step(self) -> Tensor:
        if self.domain == 0:
            return super().step()
        loss = self.learner.head_loss(self.learner.frozen_features(self.sample()))
        self.descend("head", self.head, *self.gradients(loss, self.head))
        return loss

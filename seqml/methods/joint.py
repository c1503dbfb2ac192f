"""Joint training on all domains at once: the reference for what there would be without forgetting."""

from __future__ import annotations

from typing import TYPE_CHECKING

from seqml.deferred import torch
from seqml.methods.base import Method

if TYPE_CHECKING:
    from torch import Tensor


class Joint(Method):
    """Each step descends the mean of every domain's loss on a meta-batch of its own."""

    ordered = False

    def steps(self) -> int:
        return sum(self.config.lengths)

    def step(self) -> Tensor:
        count = len(self.config.domains)
        heads = [self.network.head(domain) for domain in range(self.network.head_count)]
        loss, g = self.trunk.new_zeros(()), torch.zeros_like(self.trunk)
        head_gradients = [torch.zeros_like(head) for head in heads]
        for domain in range(count):
            share = self.loss(self.sample(domain=domain)) / count
            trunk_part, head_part = self.gradients(share, self.trunk, self.network.head(domain))
            loss += share.detach()
            g += trunk_part
            head_gradients[domain % len(heads)] += head_part
        self.descend("trunk", self.trunk, g)
        for number, head in enumerate(heads):
            self.descend(f"head{number}", head, head_gradients[number])
        return loss


class JointEqual(Joint):
    """Joint training on as many episodes in all as `sequential` gets."""

    def steps(self) -> int:
        return round(super().steps() / len(self.config.domains))

"""Prototypical networks: a query's logit is minus its squared distance to the class mean."""

from __future__ import annotations

from typing import TYPE_CHECKING

from seqml.data.episodes import Episodes
from seqml.deferred import torch
from seqml.learners.base import Learner

if TYPE_CHECKING:
    from torch import Tensor


class Protonet(Learner):
    def logits(self, embedded: Episodes) -> Tensor:
        shots = embedded.shots
        if len(set(shots)) == 1:
            prototypes = embedded.support.unflatten(1, (len(shots), -1)).mean(2)
        else:
            prototypes = torch.stack([items.mean(1) for items in embedded.support.split(shots, 1)], 1)
        return -(embedded.query[:, :, None] - prototypes[:, None]).square().sum(3)

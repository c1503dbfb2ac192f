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
        if self.counts:
            prototypes = torch.stack([images.mean(1) for images in embedded.support.split(self.counts, 1)], 1)
        else:
            prototypes = embedded.support.unflatten(1, (-1, self.config.shots)).mean(2)
        return -(embedded.query[:, :, None] - prototypes[:, None]).square().sum(3)

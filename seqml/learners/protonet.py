"""Prototypical networks: a query's logit is minus its squared distance to the class mean."""

from __future__ import annotations

from typing import TYPE_CHECKING

from seqml.data.episodes import Episodes
from seqml.learners.base import Learner

if TYPE_CHECKING:
    from torch import Tensor


class Protonet(Learner):
    def logits(self, embedded: Episodes) -> Tensor:
        prototypes = embedded.support.unflatten(1, (-1, self.config.shots)).mean(2)
        return -(embedded.query[:, :, None] - prototypes[:, None]).square().sum(3)

"""Prototypical networks: a query's logit is minus its squared distance to the class mean."""

from dataclasses import replace

import torch
from torch import Tensor

from seqml.data.episodes import Episodes
from seqml.learners.base import Learner, cross_entropy


class Protonet(Learner):
    pools_episodes = True

    def logits(self, embedded: Episodes) -> Tensor:
        prototypes = embedded.support.unflatten(1, (-1, self.config.shots)).mean(2)
        return -(embedded.query[:, :, None] - prototypes[:, None]).square().sum(3)

    def inter_loss(self, own: Episodes, other: Episodes) -> Tensor:
        """One problem of twice the ways, the other domain's classes after the own."""
        ours, theirs = self.embed(own), self.embed(replace(other, domain=own.domain))
        merged = Episodes(
            torch.cat([ours.support, theirs.support], 1), torch.cat([ours.query, theirs.query], 1)
        )
        return cross_entropy(self.logits(merged))

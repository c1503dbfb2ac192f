"""Elastic weight consolidation: a quadratic pull towards the weights that mattered to past domains."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from seqml.config.fields import Count, NonNegative
from seqml.deferred import torch
from seqml.methods.base import Method, MethodOptions

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.data.episodes import Episodes


class EWC(Method):
    shares_beginnings = True

    class Options(MethodOptions):
        strength: NonNegative = 100.0
        fisher_tasks: Count = 200
        merge: Literal["per_domain", "mean"] = "per_domain"

    def setup(self) -> None:
        self.fishers: list[Tensor] = []
        self.anchors: list[Tensor] = []

    def loss(self, batch: Episodes) -> Tensor:
        return self.learner.loss(batch) + self.penalty()

    def penalty(self) -> Tensor | float:
        """strength / 2 * sum_d sum_j F_d[j] * (theta[j] - theta_d[j])^2"""
        pairs = zip(self.fishers, self.anchors, strict=True)
        return (
            self.options.strength / 2 * sum((f * (self.trunk - anchor).square()).sum() for f, anchor in pairs)
        )

    def end_domain(self) -> None:
        if self.domain == len(self.config.domains) - 1:
            return
        fisher, anchor = self.fisher(), self.trunk.detach().clone()
        if self.options.merge == "mean" and self.fishers:
            self.fishers, self.anchors = [self.fishers[0].lerp(fisher, 1 / (self.domain + 1))], [anchor]
        else:
            self.fishers.append(fisher)
            self.anchors.append(anchor)

    def fisher(self) -> Tensor:
        """The mean, over training episodes, of each one's squared gradient."""
        total = torch.zeros_like(self.trunk)
        for _ in range(self.options.fisher_tasks):
            loss = self.learner.loss(self.sample(1, stream="method"), track=False)
            total += self.gradients(loss, self.trunk)[0].square()
        return total / self.options.fisher_tasks

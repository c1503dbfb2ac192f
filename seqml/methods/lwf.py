"""Learning without forgetting: on the current episodes, past heads should answer as they used to."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from seqml.config.fields import NonNegative, Positive
from seqml.deferred import torch
from seqml.methods.base import Method, MethodOptions

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.data.episodes import Episodes
    from seqml.learners.base import Learner


class LwF(Method):
    shares_beginnings = True

    class Options(MethodOptions):
        distil_weight: NonNegative = 1.0
        temperature: Positive = 2.0

    def begin_domain(self) -> None:
        if self.domain > 0:
            self.teacher = self.snapshot()

    def loss(self, batch: Episodes) -> Tensor:
        features = self.learner.features(batch)
        current = self.learner.head_loss(features)
        if self.domain == 0:
            return current
        return current + self.options.distil_weight * self.distillation(batch, features)

    def distillation(self, batch: Episodes, features: Episodes) -> Tensor:
        """The sum over past heads of KL(teacher || student). Both networks compute as scoring does."""
        teacher, student = self.teacher.scorer(), self.learner.scorer()
        # A module may have dropout.
        as_in_scoring = self.config.backbone == "conv" and not self.network.backbone.normalised
        with torch.no_grad():
            log_p = self.softened(teacher, batch)
        log_q = self.softened(student, batch, features if as_in_scoring else None)
        return (log_p.exp() * (log_p - log_q)).sum((0, 3)).mean()

    def softened(self, scorer: Learner, batch: Episodes, features: Episodes | None = None) -> Tensor:
        """Log-probabilities under each past head, (heads, episodes, queries, ways)."""
        heads = range(1 if self.network.shared_head else self.domain)
        if self.network.backbone.past and self.config.bn_eval == "running":
            # Each past domain has its own statistics in the trunk too.
            logits = [scorer.head_logits(*scorer.through_head(batch, d, False)) for d in range(self.domain)]
        else:
            features = features or scorer.features(batch)
            logits = [scorer.head_logits(replace(features, domain=d)) for d in heads]
        return (torch.stack(logits) / self.options.temperature).log_softmax(3)

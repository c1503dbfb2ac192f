"""The network as it stood at one moment, to distil from or to go back to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from seqml.deferred import torch

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.data.episodes import Episodes
    from seqml.learners.base import Learner


class Snapshot:
    """It computes as scoring does, without gradients. `tensors` are its weights and statistics, by name.

    A batch goes through its own domain's head, or through that of `self.domain` if it comes later.
    """

    def __init__(self, learner: Learner, domain: int, tensors: Mapping[str, Tensor]) -> None:
        self.domain, self._learner = domain, learner
        self.tensors = {name: tensor.clone() for name, tensor in tensors.items()}

    @property
    def trunk(self) -> Tensor:
        return self.tensors["trunk"]

    def logits(self, batch: Episodes, domain: int | None = None) -> Tensor:
        with torch.no_grad():
            scorer, features = self._features(batch, domain)
            return scorer.head_logits(features)

    def embeddings(self, batch: Episodes, domain: int | None = None) -> Episodes:
        with torch.no_grad():
            scorer, features = self._features(batch, domain)
            return scorer.embed(features)

    def scorer(self) -> Learner:
        """The learner as scoring uses it, on this network."""
        scorer = self._learner.scorer()
        scorer.network = scorer.network.holding(self.tensors, self.domain)
        return scorer

    def _features(self, batch: Episodes, domain: int | None) -> tuple[Learner, Episodes]:
        scorer = self.scorer()
        if domain is None:
            if isinstance(batch.domain, int):
                domain = min(batch.domain, self.domain)
            else:
                batch = replace(batch, domain=batch.domain.clamp(max=self.domain))
        return scorer, scorer.through_head(batch, domain, track=False)[0]

"""The network as it stood at one moment, to distil from or to go back to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from seqml.deferred import torch

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.data.episodes import Episodes
    from seqml.learners.base import Learner


class Snapshot(Sequence["Tensor"]):
    """It computes as scoring does, without gradients. As a sequence, it is its weights and statistics.

    A batch goes through its own domain's head, or through that of `self.domain` if it comes later.
    """

    def __init__(self, learner: Learner, domain: int) -> None:
        self.domain, self._learner = domain, learner
        self._tensors = [tensor.clone() for tensor in learner.network.tensors()]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """It may come from a trial that begins alike, and has more or fewer domains."""
        vars(self).update(state)
        self._tensors = self._learner.network.fitted(self._tensors)

    def __getitem__(self, index: Any) -> Any:
        return self._tensors[index]

    def __len__(self) -> int:
        return len(self._tensors)

    @property
    def trunk(self) -> Tensor:
        return self._tensors[0]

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
        scorer.network = scorer.network.holding(self._tensors, self.domain)
        return scorer

    def _features(self, batch: Episodes, domain: int | None) -> tuple[Learner, Episodes]:
        scorer = self.scorer()
        if domain is None and isinstance(batch.domain, int):
            domain = min(batch.domain, self.domain)
        return scorer, scorer.through_head(batch, domain, track=False)[0]

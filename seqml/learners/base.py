"""What the learners share: passing episodes through the trunk and a head, and the query loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from seqml.config import DomainsConfig
from seqml.data.episodes import Episodes, labels
from seqml.networks.trunk_heads import Norm, TrunkHeads


class Learner(ABC):
    """Support and query images are never in one batch-norm batch.

    `track` says whether a training pass updates the running statistics. They are kept only where scoring
    reads them, under `bn_eval: running`. Remembered episodes never update statistics that domains share:
    they come last and outnumber the current ones, which would then be scored with other domains' statistics.
    """

    pools_episodes: ClassVar[bool]
    """Whether, in training, a batch's episodes share their batch-norm statistics."""

    def __init__(self, config: DomainsConfig, network: TrunkHeads) -> None:
        self.config, self.network = config, network

    @abstractmethod
    def logits(self, embedded: Episodes) -> Tensor:
        """(episodes, ways * queries, ways), from the head's embeddings."""

    @abstractmethod
    def inter_loss(self, own: Episodes, other: Episodes) -> Tensor:
        """The inter-domain loss of two domains' trunk features, both through the head of `own`."""

    def loss(
        self, batch: Episodes, track: bool = True, trunk: Tensor | None = None, gates: Tensor | None = None
    ) -> Tensor:
        """Mean cross-entropy over the queries. `trunk` replaces the trunk's weights; `gates` scale it."""
        return self.head_loss(self.features(batch, track, trunk, gates), track)

    def features(
        self, batch: Episodes, track: bool = True, trunk: Tensor | None = None, gates: Tensor | None = None
    ) -> Episodes:
        norm, batches = self._training(batch, track and not batch.remembered)
        return through(batch, lambda images: self.network.features(images, norm, batches, trunk, gates))

    def frozen_features(self, batch: Episodes) -> Episodes:
        """The trunk's output as scoring would see it, without gradients."""
        with torch.no_grad():
            if self.config.bn_eval == "batch":
                return self.features(batch)
            return through(batch, lambda images: self.network.features(images, Norm.RUNNING))

    def embed(self, features: Episodes, track: bool = False) -> Episodes:
        foreign = features.remembered and self.network.shared_head
        norm, batches = self._training(features, track and not foreign)
        return through(features, lambda part: self.network.embed(part, features.domain, norm, batches))

    def head_loss(self, features: Episodes, track: bool = True) -> Tensor:
        return cross_entropy(self.logits(self.embed(features, track)))

    def _training(self, batch: Episodes, track: bool) -> tuple[Norm, int]:
        norm = Norm.TRACK if track and self.config.bn_eval == "running" else Norm.BATCH
        return norm, 1 if self.pools_episodes else len(batch)


def through(batch: Episodes, layers: Callable[[Tensor], Tensor]) -> Episodes:
    """Apply `layers` to all the support images, then to all the query images."""
    support, query = (layers(x.flatten(0, 1)).unflatten(0, x.shape[:2]) for x in (batch.support, batch.query))
    return replace(batch, support=support, query=query)


def cross_entropy(logits: Tensor) -> Tensor:
    """The mean over all queries, for logits (episodes, queries, ways) whose queries come class by class."""
    episodes, queries, ways = logits.shape
    return F.cross_entropy(logits.flatten(0, 1), labels(queries, ways, logits.device).repeat(episodes))

"""What a learner is: how an episode's support set classifies its queries."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from seqml.config import fields
from seqml.data.episodes import Episodes, labels
from seqml.deferred import torch
from seqml.errors import InputError
from seqml.networks.norm import Norm

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from seqml.config.few_shot import LearningConfig
    from seqml.rng import Streams


class Learner(ABC):
    """Support and query images are never in one batch-norm batch.

    `track` says whether a training pass updates the running statistics. `conv` keeps them only
    under `bn_eval: running`. Remembered episodes never update statistics that domains share:
    they come last and outnumber the current ones, which would then be scored with other domains' statistics.
    """

    Options: ClassVar[type[fields.Options]] = fields.Options
    defaults: ClassVar[Mapping[str, Any]] = {}
    """The trial's keys that have other defaults with this learner."""
    pools_episodes: ClassVar[bool] = True
    """Whether, in training, a batch's episodes share their batch-norm statistics."""
    fixed_ways: ClassVar[bool] = False
    """Whether its weights fit only one number of ways."""
    adapts_trunk: ClassVar[bool] = False

    def __init__(self, config: LearningConfig, streams: Streams) -> None:
        from seqml.networks.trunk_heads import TrunkHeads

        self.config, self._scoring = config, False
        self.network = TrunkHeads(config, streams, self.initial_weights)

    # What a learner may override.

    @abstractmethod
    def logits(self, embedded: Episodes) -> Tensor:
        """(episodes, ways * queries, ways), from embeddings (episodes, images, size), class by class."""

    def initial_weights(self, size: int, rng: np.random.Generator) -> Mapping[str, Any]:
        """Numbers or arrays by name, for embeddings of this size. They join each head, and train with it."""
        return {}

    # What a learner may use.

    @property
    def options(self) -> Any:
        return self.config.part_options["learner"]

    def weights(self, embedded: Episodes) -> dict[str, Tensor]:
        """Those of the episodes' head, by name. An inner loop can always take their gradient."""
        with torch.enable_grad():
            head = self.network.head(embedded.domain)
            return self.network.head_layout.operands(
                head if head.requires_grad else head.detach().requires_grad_()
            )

    def targets(self, support: Tensor) -> Tensor:
        """The support images' labels, one-hot: (ways * shots, ways)."""
        ways, device = self.config.ways, support.device
        rows = torch.eye(ways, dtype=support.dtype, device=device)
        return rows[labels([support.shape[1] // ways] * ways, device)]

    # What methods use.

    def loss(
        self, batch: Episodes, track: bool = True, trunk: Tensor | None = None, gates: Tensor | None = None
    ) -> Tensor:
        """Mean cross-entropy over the queries. `trunk` replaces the trunk's weights; `gates` scale it."""
        return self.head_loss(self.features(batch, track, trunk, gates), track)

    @staticmethod
    def cross_entropy(logits: Tensor, right: Tensor | None = None) -> Tensor:
        """Return the mean loss of logits (episodes, queries, ways). By default the labels come in order."""
        episodes, queries, ways = logits.shape
        right = labels([queries // ways] * ways, logits.device) if right is None else right
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), right.repeat(episodes))

    def features(
        self, batch: Episodes, track: bool = True, trunk: Tensor | None = None, gates: Tensor | None = None
    ) -> Episodes:
        foreign = batch.remembered and self.network.backbone.past is None
        return self._features(batch, *self.mode(batch, track and not foreign), trunk, gates)

    def frozen_features(self, batch: Episodes) -> Episodes:
        """The trunk's output as scoring would see it, without gradients."""
        with torch.no_grad():
            return self._features(batch, self.scorer().mode(batch)[0], self.mode(batch)[1], None, None)

    def embed(self, features: Episodes, track: bool = False) -> Episodes:
        foreign = features.remembered and self.network.shared_head
        norm, batches = self.mode(features, track and not foreign)
        return self._through(features, lambda part: self.network.embed(part, features.domain, norm, batches))

    def head_logits(self, features: Episodes, track: bool = True) -> Tensor:
        logits = self.logits(self.embed(features, track))
        wanted = *features.query.shape[:2], self.config.ways
        if "learner" in self.config.plugins.sources and (got := getattr(logits, "shape", None)) != wanted:
            raise InputError(
                f"learner: logits() should give (episodes, ways * queries, ways), here {wanted}, "
                f"and gives {type(logits).__name__ if got is None else tuple(got)}"
            )
        return logits

    def head_loss(self, features: Episodes, track: bool = True) -> Tensor:
        return self.cross_entropy(self.head_logits(features, track), features.query_labels)

    def through_head(self, batch: Episodes, domain: int | None, track: bool) -> tuple[Episodes, bool]:
        """The features for a domain's head, and whether that may track them: only the batch's own does."""
        if domain is None or (isinstance(batch.domain, int) and domain == batch.domain):
            return self.features(batch, track), track
        if self._scoring and self.network.backbone.past:  # The trunk's statistics go with the head.
            batch = replace(batch, domain=domain)
        return replace(self.features(batch, track), domain=domain), False

    def inter_loss(self, own: Episodes, other: Episodes) -> Tensor:
        """The inter-domain loss of two domains' trunk features, both through the head of `own`.

        It is that of one problem of twice the ways. With `fixed_ways`, the own support set classifies both
        domains' queries, each under its own labels.
        """
        ours, theirs = self.embed(own), self.embed(replace(other, domain=own.domain))
        both = replace(ours, query=torch.cat([ours.query, theirs.query], 1))
        if self.fixed_ways:
            return self.cross_entropy(torch.cat(self.logits(both).chunk(2, dim=1)), own.query_labels)
        both = replace(
            both,
            support=torch.cat([ours.support, theirs.support], 1),
            shots=ours.shots + theirs.shots,
            query_labels=torch.cat([ours.query_labels, theirs.query_labels + len(ours.shots)]),
        )
        return self.cross_entropy(self.shaped(ways=len(both.shots)).logits(both), both.query_labels)

    # What seqml uses.

    def scorer(self) -> Self:
        """The same learner as scoring uses it: without dropout, and with each episode normalised apart."""
        other = copy.copy(self)
        other._scoring = True
        return other

    def shaped(self, **episodes: int) -> Self:
        """The same learner, for other ways or shots."""
        other = copy.copy(self)
        other.config = self.config.model_copy(update=episodes)
        return other

    def mode(self, batch: Episodes, track: bool = False) -> tuple[Norm, int]:
        """How a pass is normalised, and in how many batches."""
        running = self.config.bn_eval == "running"
        if self._scoring:
            return (Norm.RUNNING, 1) if running else (Norm.TRANSDUCTIVE, len(batch))
        # A module may need its buffers to move whatever scoring reads, as for spectral norm.
        track &= running or self.config.backbone != "conv"
        return Norm.TRACK if track else Norm.BATCH, 1 if self.pools_episodes else len(batch)

    def _features(
        self, batch: Episodes, norm: Norm, batches: int, trunk: Tensor | None, gates: Tensor | None
    ) -> Episodes:
        backbone, known = self.network.backbone, batch.known_features() if gates is None else None
        features = known or self._through(
            batch, lambda x: backbone.features(x, norm, batches, trunk, gates, batch.domain)
        )
        backbone.passes.add(len(batch) * (batch.support.shape[1] + batch.query.shape[1]), features.query)
        return features

    def _through(self, batch: Episodes, layers: Callable[[Tensor], Tensor]) -> Episodes:
        """Apply `layers` to all the support images, then to all the query images."""
        from seqml.networks.support_statistics import by_support

        sets = batch.support.flatten(0, 1), batch.query.flatten(0, 1)
        support, query = by_support(layers, *sets) if self._by_support else map(layers, sets)
        return batch.with_items(*(x.unflatten(0, (len(batch), -1)) for x in (support, query)))

    @property
    def _by_support(self) -> bool:
        return self._scoring and self.config.bn_eval == "support"

"""Anchored replay: new episodes are dealt from the memory, and their trunk features are held in place."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from seqml.config.fields import NonNegative, Share, Size
from seqml.data.augment import shift
from seqml.deferred import torch
from seqml.errors import InputError
from seqml.methods.base import Method
from seqml.methods.memory import MemoryOptions

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.config.few_shot import LearningConfig
    from seqml.data.episodes import Episodes


class AnchoredER(Method):
    shares_beginnings = True

    class Options(MemoryOptions):
        replay_tasks: Size = 2
        replay_weight: NonNegative = 1.0
        anchor_weight: NonNegative = 3.0
        shift: Share = 1 / 16

        def check(self, config: LearningConfig) -> None:
            if self.anchor_weight and config.definition("learner").adapts_trunk and not config.freezes:
                raise InputError(
                    f"method: {config.method} anchors the trunk's features, and {config.learner} has none "
                    "until it has adapted to an episode. Set method.anchor_weight to 0, or choose anil."
                )

    def begin_domain(self) -> None:
        self.anchor = self.trunk.detach().clone()

    def loss(self, batch: Episodes) -> Tensor:
        current = self.learner.loss(batch)
        if not self.memory.domains(self.domain):
            return current
        terms = [self.remembered_loss(self.replayed()) for _ in range(self.options.replay_tasks)]
        return current + torch.stack(terms).mean()

    def replayed(self) -> Episodes:
        episode = self.memory.dealt(self.domain)
        if self.config.inputs != "images":
            return episode
        most = round(self.options.shift * self.config.image_size)
        support, query = (shift(x[0], self.draw, most)[None] for x in (episode.support, episode.query))
        return replace(episode, support=support, query=query)

    def remembered_loss(self, episode: Episodes) -> Tensor:
        from seqml import global_rng

        options, device = self.options, self.trunk.device
        # Both passes get the same dropout, which would otherwise count as drift.
        with torch.no_grad(), global_rng.kept(device) if self.config.draws_globally else nullcontext():
            anchored = self.learner.features(episode, track=False, trunk=self.anchor)
        features = self.learner.features(episode, options.track)
        f, a = (torch.cat([x.support, x.query], 1).to(self.trunk.dtype) for x in (features, anchored))
        drift = (f - a).square().sum() / a.square().sum().clamp(min=1e-12)
        replay = self.learner.head_loss(features, options.track)
        return options.replay_weight * replay + options.anchor_weight * drift

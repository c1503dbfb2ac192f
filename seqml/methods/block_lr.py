"""Learned block-wise learning rates: the memory loss steers how fast each block of filters may move."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from seqml.config.fields import NonNegative, Positive, Size
from seqml.data.episodes import Episodes
from seqml.deferred import torch
from seqml.errors import InputError
from seqml.methods.base import Method
from seqml.methods.memory import MemoryOptions

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.config.few_shot import LearningConfig

EPISODES_PER_DOMAIN = 3


class BlockLR(Method):
    shares_beginnings = True
    task_free = True

    class Options(MemoryOptions):
        blocks: Size = 4
        hyper_lr: NonNegative
        clip: Positive = 10.0
        offset: NonNegative = 2.0
        max_rate: NonNegative
        inter_weight: NonNegative = 1e-4

        @classmethod
        def defaults(cls, config: LearningConfig) -> dict[str, Any]:
            hyper_lr = config.scaled_rate(5e-5 if config.learner == "anil" else 1e-4)
            # With hidden boundaries no domain is learned at the full rate, and an offset would stop them all.
            offset = {"offset": 0.0} if config.boundaries == "hidden" else {}
            return {"hyper_lr": hyper_lr, "max_rate": 2 * config.lr, **offset}

        def check(self, config: LearningConfig) -> None:
            if config.backbone == "conv" and config.filters % self.blocks:
                raise InputError(f"method.blocks: {self.blocks} does not divide filters ({config.filters})")

    def setup(self) -> None:
        self.rates = self.trunk.new_full(
            (len(self.network.backbone.layers), self.options.blocks), self.config.lr
        )
        self.clipped = self.trunk.new_zeros(())

    def begin_domain(self) -> None:
        if self.domain > 0:
            self.rates.clamp_(max=self.options.max_rate)
        self.clipped.zero_()

    def step(self) -> Tensor:
        options = self.options
        loss = self.loss(self.sample())
        g, head_gradient = self.gradients(loss, self.trunk, self.head)
        u = self.direction("trunk", g)
        self.trunk.detach().sub_(u * self.per_weight(self.rates))
        self.descend("head", self.head, head_gradient)
        if self.memory.domains(self.domain):
            h = self.hypergradient(u)
            self.rates -= options.hyper_lr * (h.clamp(-options.clip, options.clip) + options.offset)
            self.rates.clamp_(0, options.max_rate)
            self.clipped += (h.abs() > options.clip).sum() / max(h.numel(), 1)
            # Clipping would hide a memory loss that has overflowed.
            loss = loss + 0 * h.sum()
        return loss

    def per_weight(self, rates: Tensor) -> Tensor:
        """Each trunk weight's rate, from the blocks' (layers, blocks)."""
        return self.network.backbone.per_weight(rates)

    def hypergradient(self, u: Tensor) -> Tensor:
        """d J_M / d rate for each block, (layers, blocks), once the trunk has stepped along -u."""
        (r,) = self.gradients(self.memory_loss(), self.trunk)
        return -self.network.backbone.block_sums(r * u, self.rates.shape[1])

    def memory_loss(self) -> Tensor:
        """J_M: the sum over past domains of their intra-domain loss and weighted inter-domain loss."""
        learner, domains, track = self.learner, self.memory.domains(self.domain), self.options.track
        features = [learner.features(self.memory.of_domain(d, EPISODES_PER_DOMAIN), track) for d in domains]
        loss = torch.stack([learner.head_loss(episodes, track) for episodes in features]).sum()
        if (past := len(domains)) > 1:
            # Drawn whatever the weight, so that an ablation of the weight replays the same episodes.
            shifts = self.draw(lambda rng: rng.integers(1, past, size=past), "memory")
            if self.options.inter_weight:
                # The episodes come in random order, so each domain's first is a uniform draw.
                firsts = Episodes.join([episodes.pick(0) for episodes in features])
                for d, shift in enumerate(shifts.split(1)):
                    other = firsts.pick((d + shift) % past)
                    loss = loss + self.options.inter_weight * learner.inter_loss(features[d].pick(0), other)
        return loss

    def report(self) -> dict[str, Tensor]:
        return {"rates": self.rates, "clipped_share": self.clipped / self.steps_done}

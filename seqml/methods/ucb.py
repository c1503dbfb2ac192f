"""Uncertainty-guided continual learning: a Bayesian trunk whose certain weights learn slowly."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from seqml.config.fields import NonNegative, Size
from seqml.deferred import torch
from seqml.errors import InputError
from seqml.methods.base import Method, MethodOptions

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.config.few_shot import LearningConfig
    from seqml.data.episodes import Episodes

LIKELIHOOD_WEIGHT = 0.05
PRIOR = ((0.25, 1.0), (0.75, math.exp(-6)))
"""A mixture of two zero-mean normals: each one's weight and standard deviation."""


class UCB(Method):
    """Each trunk weight is Normal(mu, softplus(rho)^2). The network's trunk holds mu, which scoring uses."""

    shares_beginnings = True
    counts_domains = True  # Its first draws follow those of all the heads.

    class Options(MethodOptions):
        samples: Size = 10
        rate_scale: NonNegative = 1.0
        kl_weight: NonNegative = 1e-5

        def check(self, config: LearningConfig) -> None:
            if config.fine_tunes:
                raise InputError(
                    f"method: {config.method} draws each weight with a deviation of about 0.05, which "
                    "drowns the weights of a pretrained backbone. Choose one that trains from scratch."
                )

    def setup(self) -> None:
        for _ in range(self.network.head_count):
            self.network.draw_head(self.context.streams["init"])
        for name, mu in self.network.trunk_layout.split(self.trunk.detach()).items():
            # Another backbone keeps its own start.
            if self.config.backbone == "conv" and name.endswith(("kernel", "bias")):
                mu.copy_(0.1 * self.noise(mu.shape, "init"))
        self.rho = (0.1 * self.noise(self.trunk.shape, "init") - 3).requires_grad_()

    def begin_domain(self) -> None:
        self.rho_rate = self.config.lr * (self.options.rate_scale if self.domain > 0 else 1)
        self.mu_rate = self.rho_rate * (self.sigma().detach() if self.domain > 0 else 1)

    def step(self) -> Tensor:
        batch, samples, weights = self.sample(), self.options.samples, (self.trunk, self.rho, self.head)
        loss, gradients = self.trunk.new_zeros(()), [torch.zeros_like(part) for part in weights]
        for number in range(samples):
            # One draw updates the running statistics, so that they average over as many batches as elsewhere.
            share = self.objective(batch, self.noise(self.trunk.shape), track=number == 0) / samples
            loss += share.detach()
            for total, gradient in zip(gradients, self.gradients(share, *weights), strict=True):
                total += gradient
        self.descend("trunk", self.trunk, gradients[0], self.mu_rate)
        self.descend("rho", self.rho, gradients[1], self.rho_rate)
        self.descend("head", self.head, gradients[2])
        return loss

    def objective(self, batch: Episodes, noise: Tensor, track: bool) -> Tensor:
        """kl_weight * (log q - log prior) + 0.05 * episode loss, at one draw of the weights."""
        sigma = self.sigma()
        theta = self.trunk + sigma * noise
        # Both leave out the same constant, log sqrt(2 pi).
        log_q = -sigma.log() - noise.square() / 2
        log_prior = torch.logaddexp(*(math.log(p / std) - (theta / std).square() / 2 for p, std in PRIOR))
        episode_loss = self.learner.loss(batch, track, trunk=theta)
        return self.options.kl_weight * (log_q - log_prior).sum() + LIKELIHOOD_WEIGHT * episode_loss

    def sigma(self) -> Tensor:
        return torch.nn.functional.softplus(self.rho)

    def noise(self, shape: tuple[int, ...], stream: str = "method") -> Tensor:
        return self.draw(lambda rng: rng.standard_normal(shape, dtype="float32"), stream)

    def report(self) -> dict[str, Tensor]:
        return {"mean_sigma": self.sigma().mean()} if len(self.rho) else {}

"""ANIL: only the head's linear layer adapts to an episode, by a few SGD steps on its support set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from seqml.config import fields
from seqml.config.fields import NonNegative, Size
from seqml.data.episodes import Episodes
from seqml.deferred import torch
from seqml.errors import InputError
from seqml.learners.base import Learner
from seqml.networks.layout import Layout, linear_layer
from seqml.optim import sgd

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from seqml.config.few_shot import LearningConfig


class Anil(Learner):
    class Options(fields.Options):
        inner_steps: Size = 5
        inner_lr: NonNegative = 0.01
        first_order: bool = False

        def check(self, config: LearningConfig) -> None:
            if config.bn_eval == "running":
                raise InputError(
                    f"bn_eval: learner {config.learner} keeps no running statistics. Give batch or support."
                )

    defaults: ClassVar[Mapping[str, Any]] = {"queries": 15, "filters": 48, "depth": 3, "bn_eval": "batch"}
    pools_episodes = False
    fixed_ways = True

    def initial_weights(self, size: int, rng: np.random.Generator) -> Mapping[str, Any]:
        return Layout(linear_layer(size, self.config.ways)).pytorch_defaults(rng)

    def adapt(self, embedded: Episodes) -> Sequence[Tensor]:
        """Return each episode's adapted kernel, (episodes, ways, size), and bias, (episodes, 1, ways)."""
        options, x, targets = self.options, embedded.support, embedded.support_targets()

        def gradients(kernel: Tensor, bias: Tensor) -> list[Tensor]:
            """Those of the mean cross-entropy, written out, so that autograd can differentiate them."""
            error = (torch.baddbmm(bias, x, kernel.mT).softmax(2) - targets) / len(targets)
            both = [error.mT @ x, error.sum(1, keepdim=True)]
            return [gradient.detach() for gradient in both] if options.first_order else both

        head = self.weights(embedded)
        start = head["linear.kernel"].expand(len(x), -1, -1), head["linear.bias"].expand(len(x), 1, -1)
        return sgd(gradients, start, options.inner_steps, options.inner_lr)

    def logits(self, embedded: Episodes) -> Tensor:
        kernel, bias = self.adapt(embedded)
        return torch.baddbmm(bias, embedded.query, kernel.mT)

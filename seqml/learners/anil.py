"""ANIL: only the head's linear layer adapts to an episode, by a few SGD steps on its support set."""

from dataclasses import replace

import torch
from torch import Tensor

from seqml.config import AnilConfig
from seqml.data.episodes import Episodes, labels
from seqml.learners.base import Learner, cross_entropy


class Anil(Learner):
    pools_episodes = False
    config: AnilConfig

    def adapt(self, embedded: Episodes) -> tuple[Tensor, Tensor]:
        """Each episode's adapted kernel, (episodes, ways, size), and bias, (episodes, 1, ways)."""
        config, x = self.config, embedded.support
        head = self.network.head_layout.split(self.network.head(embedded.domain))
        kernel, bias = head["linear.kernel"].expand(len(x), -1, -1), head["linear.bias"].expand(len(x), 1, -1)
        count = x.shape[1]
        targets = torch.eye(config.ways, dtype=x.dtype, device=x.device)[labels(count, config.ways, x.device)]
        for _ in range(config.inner_steps):
            # The mean cross-entropy's gradient, written out, so that autograd can differentiate through it.
            error = (torch.baddbmm(bias, x, kernel.mT).softmax(2) - targets) / count
            kernel_gradient, bias_gradient = error.mT @ x, error.sum(1, keepdim=True)
            if config.first_order:
                kernel_gradient, bias_gradient = kernel_gradient.detach(), bias_gradient.detach()
            kernel = kernel.sub(kernel_gradient, alpha=config.inner_lr)
            bias = bias.sub(bias_gradient, alpha=config.inner_lr)
        return kernel, bias

    def logits(self, embedded: Episodes) -> Tensor:
        kernel, bias = self.adapt(embedded)
        return torch.baddbmm(bias, embedded.query, kernel.mT)

    def inter_loss(self, own: Episodes, other: Episodes) -> Tensor:
        """Adapt to the own support set, and score both domains' queries, each under its own labels."""
        ours, theirs = self.embed(own), self.embed(replace(other, domain=own.domain))
        logits = self.logits(replace(ours, query=torch.cat([ours.query, theirs.query], 1)))
        return cross_entropy(torch.cat(logits.chunk(2, dim=1)))

"""MAML: the trunk and the head adapt to an episode, by a few SGD steps on its support set."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from seqml.data.episodes import Episodes
from seqml.deferred import torch
from seqml.learners.anil import Anil
from seqml.optim import sgd

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.networks.norm import Norm


@dataclass(frozen=True)
class Images(Episodes):
    """In place of features, which depend on the adaptation: the images, and the trunk to start from."""

    trunk: Tensor | None = None
    gates: Tensor | None = None
    norm: Norm | None = None


class Maml(Anil):
    """It has ANIL's options and linear layer. `logits`, which is given embeddings, adapts only that layer."""

    defaults: ClassVar[Mapping[str, Any]] = {"bn_eval": "batch"}
    adapts_trunk = True

    def head_logits(self, features: Episodes, track: bool = True) -> Tensor:
        return torch.stack([self._adapted(features.pick(episode)) for episode in range(len(features))])

    def _adapted(self, episode: Episodes) -> Tensor:
        from seqml.networks.fast.layers import twice_differentiable
        from seqml.networks.support_statistics import by_support

        network, options = self.network, self.options
        norm = getattr(episode, "norm", None) or self.mode(episode)[0]
        trunk, gates = getattr(episode, "trunk", None), getattr(episode, "gates", None)
        second_order = torch.is_grad_enabled() and not options.first_order

        def forward(x: Tensor, head: Tensor, trunk: Tensor | None = None) -> Tensor:
            if trunk is not None:
                x = network.backbone.features(x, norm, 1, trunk, gates, episode.domain)
                network.backbone.passes.add(len(x), x)
            w = network.head_layout.operands(head)
            return torch.addmm(w["linear.bias"], network.embed(x, 0, norm, 1, head), w["linear.kernel"].T)

        def gradients(*theta: Tensor) -> tuple[Tensor, ...]:
            loss = self.cross_entropy(forward(episode.support[0], *theta)[None], episode.support_labels)
            return torch.autograd.grad(loss, theta, create_graph=second_order)

        theta = [network.head(episode.domain)]
        if not network.backbone.frozen:
            theta.append(network.backbone.tied() if trunk is None else trunk)
        with torch.enable_grad(), twice_differentiable(second_order):
            theta = [w if w.requires_grad else w.detach().requires_grad_() for w in theta]
            adapted = sgd(gradients, theta, options.inner_steps, options.inner_lr)
        if self._by_support:
            return by_support(lambda x: forward(x, *adapted), episode.support[0], episode.query[0])[1]
        return forward(episode.query[0], *adapted)

    def embed(self, features: Episodes, track: bool = False) -> Episodes:
        """Before any adaptation."""
        if isinstance(features, Images):
            features = super()._features(features, *self.mode(features), features.trunk, features.gates)
        return super().embed(features)

    def inter_loss(self, own: Episodes, other: Episodes) -> Tensor:
        both = replace(own, query=torch.cat([own.query, other.query], 1))
        return self.cross_entropy(torch.cat(self.head_logits(both).chunk(2, dim=1)), own.query_labels)

    def _features(
        self, batch: Episodes, norm: Norm, batches: int, trunk: Tensor | None, gates: Tensor | None
    ) -> Episodes:
        if self.network.backbone.frozen:
            return super()._features(batch, norm, batches, trunk, gates)
        labelled = batch.support, batch.query, batch.shots, batch.query_labels
        return Images(*labelled, batch.domain, batch.remembered, trunk, gates, norm)

"""The network of `protocol: domains`: a trunk that all domains share, and a head for each."""

import copy
from collections.abc import Callable, Mapping
from math import prod
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqml.networks.conv import ConvTrunk, batch_norm, fresh_statistics
from seqml.networks.fast.layers import conv, filters_last, pool_relu
from seqml.networks.layout import Layout, conv_layer
from seqml.networks.module import ModuleTrunk
from seqml.networks.norm import Norm
from seqml.networks.trunk import Trunk
from seqml.oldconfig import DomainsConfig
from seqml.rng import Streams

LearnerWeights = Callable[[int, np.random.Generator], Mapping[str, Any]]


class TrunkHeads:
    """`trunk` and each of `heads` is a vector. A head's layer comes first in it, then the learner's weights.

    On `conv` that layer is a convolution, batch norm, ReLU and pooling, with its running means and variances
    in `head_stats`, (heads, 2, filters). On another backbone it is linear, and starts as the identity.
    """

    def __init__(
        self, config: DomainsConfig, streams: Streams, learner: LearnerWeights = lambda *_: {}
    ) -> None:
        # Under `bn_eval: batch`, only a user's layers may still be scored with their buffers.
        keeps_statistics = config.bn_eval == "running" or "backbone" in config.supplied.sources
        self.backbone: Trunk = (
            ConvTrunk(config, streams)
            if config.backbone == "conv"
            else ModuleTrunk(config, streams, len(config.domains) if keeps_statistics else 0)
        )
        self.shared_head = config.heads != "per_domain"
        self.head_kind = None if config.heads == "none" else "conv" if config.backbone == "conv" else "linear"
        width, *sides = self.backbone.shape
        self.size = width * prod(side // 2 if self.head_kind == "conv" else side for side in sides)
        """Of an embedding."""
        self.heads: list[Tensor] = []
        for _ in range(1 if self.shared_head else len(config.domains)):
            parts = self._layer(width, streams["init"])
            own = learner(self.size, streams["init"])
            parts |= {name: np.asarray(value, float) for name, value in own.items()}
            self.head_layout = Layout({name: value.shape for name, value in parts.items()})
            vector = np.concatenate([value.ravel() for value in parts.values()] or [[]])
            self.heads.append(streams.send(vector).requires_grad_())
        self.head_stats = streams.send(fresh_statistics(len(self.heads), width * (self.head_kind == "conv")))

    def _layer(self, width: int, rng: np.random.Generator) -> dict[str, Any]:
        if self.head_kind == "conv":
            return Layout(conv_layer("conv", width, width, normalised=True)).pytorch_defaults(rng)
        return {"project.kernel": np.eye(width), "project.bias": np.zeros(width)} if self.head_kind else {}

    @property
    def trunk(self) -> Tensor:
        return self.backbone.weights

    @property
    def trunk_layout(self) -> Layout:
        return self.backbone.layout

    @property
    def module(self) -> nn.Module:
        """The backbone, whose parameters are views of `trunk`."""
        return self.backbone.module

    def head(self, domain: int | Tensor) -> Tensor:
        """A domain's head. One that was drawn at random is a past one, which takes no gradient."""
        if self.shared_head:
            return self.heads[0]
        if isinstance(domain, int):
            return self.heads[domain]
        return torch.stack(self.heads).detach().index_select(0, domain)[0]

    def embed(
        self, features: Tensor, domain: int | Tensor, norm: Norm, batches: int = 1, head: Tensor | None = None
    ) -> Tensor:
        """The head's output for the trunk's, (n, size). `head` stands in for the domain's own weights."""
        head = self.head(domain) if head is None else head
        w, dtype = self.head_layout.operands(head), features.dtype
        if self.head_kind == "conv":
            x = conv(features, filters_last(w["conv.kernel"], dtype), w["conv.bias"].to(dtype))
            x = batch_norm(x, w, "conv", self.head_stats, 0 if self.shared_head else domain, norm, batches)
            return pool_relu(x).flatten(1).to(head.dtype)
        x = features.flatten(1).to(head.dtype)
        x = F.linear(x, w["project.kernel"], w["project.bias"]) if self.head_kind else x
        # A method asks for the gradients of both vectors, even of one that is empty.
        return sum((empty.sum() for empty in (self.trunk, head) if not len(empty)), x)

    def trained(self) -> list[Tensor]:
        """The weights themselves, which may hold gradients."""
        return [self.trunk, *self.heads]

    def tensors(self) -> list[Tensor]:
        """Everything that training changes, to be changed in place."""
        return [tensor.detach() for tensor in (*self.trained(), *self.backbone.statistics(), self._own_stats)]

    @property
    def _own_stats(self) -> Tensor:
        """The statistics with a row for each head or domain. Only one of trunk and heads has such."""
        return self.backbone.past.table if self.backbone.past else self.head_stats

    def count_heads(self, tensors: list[Tensor]) -> int:
        """In the `tensors()` of this network for any number of domains."""
        return len(tensors) - len(self.tensors()) + len(self.heads)

    def fitted(self, tensors: list[Tensor]) -> list[Tensor]:
        """Such tensors without the heads that this one lacks, and with copies of those that they lack."""
        theirs, ours = self.count_heads(tensors), len(self.heads)
        heads = [
            *tensors[1 : 1 + min(theirs, ours)],
            *(head.detach().clone() for head in self.heads[theirs:]),
        ]
        stats = torch.cat([tensors[-1][: len(self._own_stats)], self._own_stats[len(tensors[-1]) :]])
        return [tensors[0], *heads, *tensors[1 + theirs : -1], stats]

    def holding(self, tensors: list[Tensor], domain: int) -> Self:
        """The same network with copies of `tensors()`, which were taken during that domain."""
        other, count = copy.copy(self), len(self.heads)
        other.backbone = self.backbone.holding(tensors[0], tensors[1 + count : -1])
        other.heads, other.backbone.domain = tensors[1 : 1 + count], domain
        if self.backbone.past:
            other.backbone.past = copy.copy(self.backbone.past)
            other.backbone.past.table = tensors[-1]
        else:
            other.head_stats = tensors[-1]
        return other

    def named_tensors(self, domain: int | None = None) -> dict[str, Tensor]:
        """All weights. The trunk's statistics are those of `domain`, by default the current one."""
        named = {f"trunk.{name}": part for name, part in self.backbone.named_tensors(domain).items()}
        for number, (head, (mean, variance)) in enumerate(zip(self.heads, self.head_stats, strict=True)):
            parts = self.head_layout.split(head)
            parts |= {"conv.mean": mean, "conv.variance": variance} if self.head_kind == "conv" else {}
            named |= {f"head{number}.{name}": part for name, part in parts.items()}
        return named

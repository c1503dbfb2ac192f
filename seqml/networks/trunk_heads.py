"""The network of `protocol: domains`: a trunk that all domains share, and a head for each."""

import copy
import re
from collections.abc import Callable, Mapping
from math import prod
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqml.config.few_shot import LearningConfig
from seqml.networks.conv import ConvTrunk, fresh_statistics
from seqml.networks.fast.convolution import Convolution
from seqml.networks.fast.layers import filters_last, pool_relu
from seqml.networks.layout import Layout, conv_layer
from seqml.networks.module import ModuleTrunk
from seqml.networks.norm import Norm
from seqml.networks.trunk import Trunk
from seqml.rng import Streams

LearnerWeights = Callable[[int, np.random.Generator], Mapping[str, Any]]
_ROW = re.compile(r"head\d+\.statistics|past\d+")


class TrunkHeads:
    """`trunk` and each of `heads` is a vector. A head's layer comes first in it, then the learner's weights.

    On `conv` that layer is a convolution, batch norm, ReLU and pooling, with its running means and variances
    in `head_stats`, (heads, 2, filters). On another backbone it is linear, and starts as the identity.
    A head is made when it is first asked for.
    """

    SAVED_APART = ("backbone", "heads", "head_stats", "_generators")
    """`state` covers these. Any attribute that a user's method adds is saved as a variable."""

    def __init__(self, config: LearningConfig, streams: Streams, learner: LearnerWeights) -> None:
        # Under `bn_eval: batch`, only a user's layers may still be scored with their buffers.
        running = config.bn_eval == "running"
        keeps_statistics = (running or "backbone" in config.plugins.sources) and config.boundaries == "known"
        self.backbone: Trunk = (
            ConvTrunk(config, streams, normalised=config.trunk_norm == "shared_bn")
            if config.backbone == "conv"
            else ModuleTrunk(config, streams, running, len(config.domains) if keeps_statistics else 0)
        )
        if config.bn_eval == "support" and isinstance(self.backbone, ModuleTrunk):
            self.backbone.check_by_support()
        self.shared_head = config.heads != "per_domain"
        self.head_count = 1 if self.shared_head else len(config.domains)
        self.head_kind = None if config.heads == "none" else "conv" if config.backbone == "conv" else "linear"
        width, *sides = self.backbone.shape
        self.size = width * prod(side // 2 if self.head_kind == "conv" else side for side in sides)
        """Of an embedding."""
        self._streams, self._learner_weights = streams, learner
        self._generators = [copy.deepcopy(streams["init"])]
        """For each head, the generator as the heads before it leave it."""
        self.heads: dict[int, Tensor] = {}
        self.head_layout = Layout({name: part.shape for name, part in self._initial_head(0).items()})
        filters = width if self.head_kind == "conv" else 0
        self.head_stats = streams.send(fresh_statistics(self.head_count, filters))
        self.head(0)

    def draw_head(self, rng: np.random.Generator) -> dict[str, Any]:
        """Draw a head's initial weights."""
        layer = self._layer(self.backbone.shape[0], rng)
        of_learner = self._learner_weights(self.size, rng)
        return layer | {name: np.asarray(value, float) for name, value in of_learner.items()}

    def _initial_head(self, number: int) -> dict[str, Any]:
        while len(self._generators) <= number:
            self._initial_head(len(self._generators) - 1)
        parts = self.draw_head(rng := copy.deepcopy(self._generators[number]))
        self._generators[number + 1 : number + 2] = [rng]
        return parts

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
        """Return a domain's head. One that was drawn at random is a past one, which takes no gradient."""
        if isinstance(domain, Tensor) and not self.shared_head:
            so_far = [self.head(number) for number in range(self.backbone.domain + 1)]
            return torch.stack(so_far).detach().index_select(0, domain)[0]
        number = self.head_number(domain)
        if number not in self.heads:
            vector = np.concatenate([part.ravel() for part in self._initial_head(number).values()] or [[]])
            self.heads[number] = self._streams.send(vector).requires_grad_()
            self.heads = dict(sorted(self.heads.items()))  # as after a resume, whichever came first
        return self.heads[number]

    def head_number(self, domain: int | Tensor) -> int:
        return 0 if self.shared_head else range(self.head_count)[domain]

    def embed(
        self, features: Tensor, domain: int | Tensor, norm: Norm, batches: int = 1, head: Tensor | None = None
    ) -> Tensor:
        """The head's output for the trunk's, (n, size). `head` stands in for the domain's own weights."""
        head = self.head(domain) if head is None else head
        w, dtype = self.head_layout.operands(head), features.dtype
        if self.head_kind and isinstance(self.backbone, ConvTrunk):
            x = Convolution(filters_last(w["conv.kernel"], dtype))(features, w["conv.bias"].to(dtype))
            row = 0 if self.shared_head else domain
            x = self.backbone.batch_norm(x, w, "conv", self.head_stats, row, norm, batches)
            return pool_relu(x).flatten(1).to(head.dtype)
        x = features.flatten(1).to(head.dtype)
        x = F.linear(x, w["project.kernel"], w["project.bias"]) if self.head_kind else x
        # A method asks for the gradients of both vectors, even of one that is empty.
        return sum((empty.sum() for empty in (self.trunk, head) if not len(empty)), x)

    def trained(self) -> list[Tensor]:
        """Return the weights themselves, which may hold gradients."""
        return [self.trunk, *self.heads.values()]

    def tensors(self, domain: int | None = None) -> dict[str, Tensor]:
        """Return all that training has changed, or what one domain uses of it, to be changed in place."""
        tensors, past = self.backbone.tensors(), self.backbone.past
        for number in self.heads if domain is None else [self.head_number(domain)]:
            tensors[f"head{number}"] = self.head(number).detach()
            tensors[f"head{number}.statistics"] = self.head_stats[number]
        for number in range(self.backbone.domain):
            if past and domain in (None, number):
                tensors[f"past{number}"] = past.table[number]
        return tensors

    def state(self) -> dict[str, Tensor]:
        """Return `tensors()` to be saved: the heads themselves, and no row that brings its table along."""
        tensors = self.tensors()
        rows = {name: row.clone() for name, row in tensors.items() if _ROW.fullmatch(name)}
        return tensors | rows | {f"head{number}": head for number, head in self.heads.items()}

    def load(self, state: Mapping[str, Tensor], domain: int) -> None:
        """Take over a state that was saved during that domain."""
        self.backbone.load(state)
        self._take_heads(state, domain)

    def holding(self, tensors: Mapping[str, Tensor], domain: int) -> Self:
        """Return the same network with other `tensors()`, which were taken during that domain."""
        other = copy.copy(self)
        other.backbone = self.backbone.holding(tensors)
        other.backbone.past = copy.copy(self.backbone.past)
        other._take_heads(tensors, domain)
        return other

    def _take_heads(self, tensors: Mapping[str, Tensor], domain: int) -> None:
        self.backbone.domain = domain
        numbers = range(self.head_count)
        self.heads = {number: tensors[f"head{number}"] for number in numbers if f"head{number}" in tensors}
        self.head_stats = _with_rows(self.head_stats, tensors, "head{}.statistics")
        if past := self.backbone.past:
            past.table = _with_rows(past.table, tensors, "past{}")

    def named_tensors(self, domain: int | None = None) -> dict[str, Tensor]:
        """Return all weights, layer by layer. The trunk's statistics are those of `domain`."""
        named = {f"trunk.{name}": part for name, part in self.backbone.named_tensors(domain).items()}
        for number, head in self.heads.items():
            parts = self.head_layout.split(head)
            if self.head_kind == "conv":
                parts["conv.mean"], parts["conv.variance"] = self.head_stats[number]
            named |= {f"head{number}.{name}": part for name, part in parts.items()}
        return named


def _with_rows(table: Tensor, tensors: Mapping[str, Tensor], name: str) -> Tensor:
    """Return a copy of the table, with those of its rows replaced that `tensors` has."""
    table = table.clone()
    for number in range(len(table)):
        if (row := tensors.get(name.format(number))) is not None:
            table[number] = row
    return table

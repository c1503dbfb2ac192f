"""The network of `protocol: domains`: a shared convolutional trunk, and a head for each domain."""

from enum import Enum, auto
from math import prod

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from seqml.config import DomainsConfig
from seqml.fast.folding import fold, output_moments, patch_moments
from seqml.fast.layers import conv, filters_last, in_chunks, pool_relu, stem
from seqml.networks.layout import Layout, Shape, conv_layer, linear_layer
from seqml.rng import Streams

CHANNELS = 3
BN_MOMENTUM, BN_EPSILON = 0.1, 1e-5


class Norm(Enum):
    """Which statistics batch norm uses."""

    TRACK = auto()
    """The batch's, which also update the running averages."""
    BATCH = auto()
    RUNNING = auto()


class TrunkHeads:
    """Trunk: `depth` x (conv, optional batch norm, ReLU, pooling). Head: conv, batch norm, ReLU, pooling.

    `trunk` and each of `heads` is a vector. `trunk_stats` is (normalised layers, 2, filters) and `head_stats`
    (heads, 2, filters): running means and variances. ANIL's heads also hold a linear layer.
    """

    def __init__(self, config: DomainsConfig, streams: Streams) -> None:
        self.depth, self.filters, self.half = config.depth, config.filters, config.precision == "bf16"
        self.normalised, self.shared_head = config.trunk_norm == "shared_bn", config.heads == "shared"
        shapes: dict[str, Shape] = {}
        for layer in range(self.depth):
            shapes |= conv_layer(layer, self.filters if layer else CHANNELS, self.filters, self.normalised)
        self.trunk_layout = Layout(shapes)
        shapes = conv_layer("conv", self.filters, self.filters, normalised=True)
        if config.learner == "anil":
            shapes |= linear_layer(self.filters * (config.image_size >> (self.depth + 1)) ** 2, config.ways)
        self.head_layout = Layout(shapes)

        def initial(layout: Layout) -> Tensor:
            return streams.send(_pytorch_defaults(layout, streams["init"])).requires_grad_()

        def statistics(count: int) -> Tensor:
            return streams.send(np.tile([[0.0], [1.0]], (count, 1, self.filters)))

        self.trunk = initial(self.trunk_layout)
        self.heads = [
            initial(self.head_layout) for _ in range(1 if self.shared_head else len(config.domains))
        ]
        self.trunk_stats = statistics(self.depth if self.normalised else 0)
        self.head_stats = statistics(len(self.heads))
        self._filter_of_weight = streams.send(self.trunk_layout.build(self._filter_numbers))

    def head(self, domain: int | Tensor) -> Tensor:
        """A domain's head. One that was drawn at random is a past one, which takes no gradient."""
        if self.shared_head:
            return self.heads[0]
        if isinstance(domain, int):
            return self.heads[domain]
        return torch.stack(self.heads).detach().index_select(0, domain)[0]

    def features(
        self,
        images: Tensor,
        norm: Norm,
        batches: int = 1,
        trunk: Tensor | None = None,
        gates: Tensor | None = None,
    ) -> Tensor:
        """The trunk's output for `images`, (n, 3, H, W), which make up `batches` equal batch-norm batches.

        `trunk` stands in for the network's own weights; `gates`, (depth, filters), scale each layer's output.
        """
        w = self.trunk_layout.split(self.trunk if trunk is None else trunk)
        dtype = torch.bfloat16 if self.half else images.dtype
        kernels = [filters_last(w[f"{layer}.kernel"], dtype) for layer in range(self.depth)]

        def block(x: Tensor, layer: int) -> Tensor:
            bias = w[f"{layer}.bias"]
            if layer == 0:
                kernel, bias = self._folded(x, w, norm, dtype) if self.normalised else (kernels[0], bias)
                return stem(x[None], kernel, bias)
            if self.normalised:
                x = conv(x, kernels[layer], bias.to(dtype))
                return pool_relu(_batch_norm(x, w, layer, self.trunk_stats, layer, norm, 1))
            return pool_relu(conv(x, kernels[layer]), bias)

        def layers(x: Tensor) -> Tensor:
            for layer in range(self.depth):
                x = block(x, layer)
                if gates is not None:
                    x = x * gates[layer, :, None, None].to(dtype)
            return x

        if self.normalised and norm is not Norm.RUNNING:
            return torch.cat([layers(batch) for batch in images.chunk(batches)])
        return in_chunks(layers, images, self.filters)

    def _folded(
        self, images: Tensor, w: dict[str, Tensor], norm: Norm, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """The first layer's kernel and bias, with its batch norm folded in."""
        running = self.trunk_stats[0]
        if norm is Norm.RUNNING:
            mean, variance = running[0] - w["0.bias"], running[1]
        else:
            mean, variance = output_moments(w["0.kernel"], *patch_moments(images))
        if norm is Norm.TRACK:
            count = images[:, 0].numel()
            running.lerp_(
                torch.stack([mean + w["0.bias"], variance * count / (count - 1)]).detach(), BN_MOMENTUM
            )
        kernel, bias = fold(w["0.kernel"], w["0.scale"], w["0.shift"], mean, variance, BN_EPSILON)
        return filters_last(kernel, dtype), bias

    def embed(self, features: Tensor, domain: int | Tensor, norm: Norm, batches: int = 1) -> Tensor:
        """The head's output for the trunk's, (n, embedding size)."""
        w, dtype = self.head_layout.split(self.head(domain)), features.dtype
        x = conv(features, filters_last(w["conv.kernel"], dtype), w["conv.bias"].to(dtype))
        x = _batch_norm(x, w, "conv", self.head_stats, 0 if self.shared_head else domain, norm, batches)
        return pool_relu(x).flatten(1).to(self.trunk.dtype)

    def per_weight(self, values: Tensor) -> Tensor:
        """Spread a value for each trunk filter, (depth, filters), over that filter's weights."""
        return values.flatten().index_select(0, self._filter_of_weight)

    def filter_sums(self, vector: Tensor) -> Tensor:
        """Sum a vector shaped like the trunk over each filter's weights: (depth, filters)."""
        parts = [part.reshape(self.filters, -1).sum(1) for part in self.trunk_layout.split(vector).values()]
        return torch.stack(parts).view(self.depth, -1, self.filters).sum(1)

    def trained(self) -> list[Tensor]:
        """The weights themselves, which may hold gradients."""
        return [self.trunk, *self.heads]

    def tensors(self) -> list[Tensor]:
        """Everything that training changes, to be changed in place."""
        return [tensor.detach() for tensor in (*self.trained(), self.trunk_stats, self.head_stats)]

    def named_tensors(self) -> dict[str, Tensor]:
        named = {f"trunk.{name}": part for name, part in self.trunk_layout.split(self.trunk).items()}
        for layer, (mean, variance) in enumerate(self.trunk_stats):
            named |= {f"trunk.{layer}.mean": mean, f"trunk.{layer}.variance": variance}
        for number, (head, (mean, variance)) in enumerate(zip(self.heads, self.head_stats, strict=True)):
            parts = self.head_layout.split(head) | {"conv.mean": mean, "conv.variance": variance}
            named |= {f"head{number}.{name}": part for name, part in parts.items()}
        return named

    def _filter_numbers(self, name: str, shape: Shape) -> NDArray[np.int64]:
        first = int(name.split(".")[0]) * self.filters
        return np.arange(first, first + self.filters).reshape(-1, *[1] * (len(shape) - 1))


def _pytorch_defaults(layout: Layout, rng: np.random.Generator) -> NDArray[np.generic]:
    """Kernels and biases uniform within 1 / sqrt(fan-in); scales of 1 and shifts of 0."""

    def make(name: str, shape: Shape) -> NDArray[np.float64] | float:
        layer, kind = name.split(".")
        if kind in ("scale", "shift"):
            return float(kind == "scale")
        limit = prod(layout.shapes[f"{layer}.kernel"][1:]) ** -0.5
        return rng.uniform(-limit, limit, shape)

    return layout.build(make)


def _batch_norm(
    x: Tensor,
    w: dict[str, Tensor],
    layer: int | str,
    stats: Tensor,
    row: int | Tensor,
    norm: Norm,
    batches: int,
) -> Tensor:
    scale, shift = w[f"{layer}.scale"], w[f"{layer}.shift"]
    rows = slice(row, row + 1) if isinstance(row, int) else row
    # A copy, since autograd keeps these and a later pass may update the originals.
    running = stats[rows].clone()
    mean, variance = (None, None) if norm is Norm.BATCH else running[0]
    parts = [
        F.batch_norm(part, mean, variance, scale, shift, norm is not Norm.RUNNING, BN_MOMENTUM, BN_EPSILON)
        for part in x.chunk(batches)
    ]
    if norm is Norm.TRACK:
        stats[rows] = running
    return torch.cat(parts) if batches > 1 else parts[0]

"""The backbone `conv`: `depth` x (convolution, optional batch norm, ReLU, pooling), by the fast layers."""

import copy
from functools import cached_property
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqml.networks.alignment import align_layers
from seqml.networks.backbones import options
from seqml.networks.fast.folding import fold, output_moments, patch_moments
from seqml.networks.fast.layers import conv, filters_last, in_chunks, pool_relu, stem
from seqml.networks.layout import Layout, Shape, aligned, conv_layer
from seqml.networks.norm import Norm
from seqml.networks.trunk import Trunk
from seqml.oldconfig import DomainsConfig
from seqml.rng import Streams

CHANNELS = 3
BN_MOMENTUM, BN_EPSILON = 0.1, 1e-5


class ConvTrunk(Trunk):
    """`stats` is (normalised layers, 2, filters): running means and variances."""

    def __init__(self, config: DomainsConfig, streams: Streams) -> None:
        self.depth, self.filters, self.half = config.depth, config.filters, config.precision == "bf16"
        self.normalised = config.trunk_norm == "shared_bn"
        self.shape = self.filters, *[config.image_size >> self.depth] * 2
        shapes: dict[str, Shape] = {}
        for layer in range(self.depth):
            shapes |= conv_layer(layer, self.filters if layer else CHANNELS, self.filters, self.normalised)
        self.layout = Layout(shapes)
        initial = self.layout.pytorch_defaults(streams["init"])
        self.weights = streams.send(self.layout.build(lambda name, _: initial[name])).requires_grad_()
        self.stats = streams.send(fresh_statistics(self.depth if self.normalised else 0, self.filters))

    @cached_property
    def module(self) -> nn.Module:
        with torch.device("meta"):
            module = options.conv(self.filters, self.depth, self.normalised)
        for path, view in zip(
            dict(module.named_parameters()), self.layout.split(self.weights.detach()).values(), strict=True
        ):
            layer, _, name = path.rpartition(".")
            setattr(module.get_submodule(layer), name, nn.Parameter(view))
        self._adopt(list(module.parameters()))
        norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
        for norm, stats in zip(norms, self.stats, strict=True):
            norm.running_mean, norm.running_var = stats[0], stats[1]
            norm.num_batches_tracked = stats.new_zeros((), dtype=torch.long)
        align_layers(module)
        return module

    def statistics(self) -> list[Tensor]:
        return [self.stats]

    def holding(self, weights: Tensor, statistics: list[Tensor]) -> Self:
        other = copy.copy(self)
        vars(other).pop("module", None)
        other.weights, (other.stats,), other.parameters = weights, statistics, ()
        return other

    def of_module(self) -> Self:
        weights = torch.cat([parameter.flatten() for parameter in self.module.parameters()])
        running = [buffer for buffer in self.module.buffers() if buffer.is_floating_point()]
        stats = torch.cat([weights.new_empty(0), *running])
        return self.holding(weights, [stats.view(self.stats.shape)])

    def named_tensors(self, domain: int | None = None) -> dict[str, Tensor]:
        named = self.layout.split(self.weights)
        for layer, (mean, variance) in enumerate(self.stats):
            named |= {f"{layer}.mean": mean, f"{layer}.variance": variance}
        return named

    def features(
        self,
        images: Tensor,
        norm: Norm,
        batches: int = 1,
        trunk: Tensor | None = None,
        gates: Tensor | None = None,
        domain: int | Tensor | None = None,
    ) -> Tensor:
        w = self.operands(trunk)
        dtype = torch.bfloat16 if self.half else images.dtype
        kernels = [filters_last(w[f"{layer}.kernel"], dtype) for layer in range(self.depth)]

        def block(x: Tensor, layer: int) -> Tensor:
            bias = w[f"{layer}.bias"]
            if layer == 0:
                kernel, bias = self._folded(x, w, norm, dtype) if self.normalised else (kernels[0], bias)
                return stem(aligned(x)[None], kernel, bias)
            if self.normalised:
                x = conv(x, kernels[layer], bias.to(dtype))
                return pool_relu(batch_norm(x, w, layer, self.stats, layer, norm, 1))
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
        running = self.stats[0]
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


def fresh_statistics(count: int, filters: int) -> np.ndarray:
    return np.tile([[0.0], [1.0]], (count, 1, filters))


def batch_norm(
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
    running = [aligned(row) for row in stats[rows].clone()[0]]
    mean, variance = (None, None) if norm in (Norm.BATCH, Norm.TRANSDUCTIVE) else running
    parts = [
        F.batch_norm(part, mean, variance, scale, shift, norm is not Norm.RUNNING, BN_MOMENTUM, BN_EPSILON)
        for part in map(aligned, x.chunk(batches))
    ]
    if norm is Norm.TRACK:
        stats[rows] = torch.stack(running)
    return torch.cat(parts) if batches > 1 else parts[0]

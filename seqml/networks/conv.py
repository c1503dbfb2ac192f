"""The backbone `conv`: `depth` x (convolution, optional batch norm, ReLU, pooling), by the fast layers."""

import copy
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqml.config.few_shot import NetworkConfig
from seqml.networks.alignment import align_layers
from seqml.networks.backbones.conv import conv as stock_module
from seqml.networks.fast.batch_norm import accurate_batch_norm
from seqml.networks.fast.convolution import Convolution
from seqml.networks.fast.cpu import fast_cpu
from seqml.networks.fast.folding import fold, output_moments, patch_moments
from seqml.networks.fast.layers import filters_last, grey_channel_last, in_chunks, pool_relu, stem, stem_chunk
from seqml.networks.layout import Layout, Shape, aligned, conv_layer
from seqml.networks.norm import Norm
from seqml.networks.trunk import Trunk
from seqml.rng import Streams

CHANNELS = 3
BN_MOMENTUM, BN_EPSILON, KERAS_EPSILON = 0.1, 1e-5, 1e-3

Moments = tuple[Tensor, Tensor]
"""The mean and the covariance of a batch's patches."""


class ConvTrunk(Trunk):
    """`stats` is (normalised layers, 2, filters): running means and variances.

    With `keras`, it has the initialisation and the epsilon of that library, in which SeqFOMAML was written,
    and always normalises by the batch.
    """

    def __init__(
        self,
        config: NetworkConfig,
        streams: Streams,
        *,
        normalised: bool,
        channels: int = CHANNELS,
        keras: bool = False,
    ) -> None:
        self.depth, self.filters, self.half = config.depth, config.filters, config.precision == "bf16"
        self.normalised, self._keras = normalised, keras
        self._epsilon = KERAS_EPSILON if keras else BN_EPSILON
        self.shape = self.filters, *[config.image_size >> self.depth] * 2
        shapes: dict[str, Shape] = {}
        for layer in range(self.depth):
            shapes |= conv_layer(layer, self.filters if layer else channels, self.filters, normalised)
        self.layout = Layout(shapes)
        initial = (self.layout.keras_defaults if keras else self.layout.pytorch_defaults)(streams["init"])
        self.weights = streams.send(self.layout.build(lambda name, _: initial[name])).requires_grad_()
        self.stats = streams.send(fresh_statistics(self.depth if normalised else 0, self.filters))
        normalised_side = config.image_size >> (1 if normalised else self.depth)  # A head has batch norm too.
        self.fast_cpu = fast_cpu(streams.device, self.filters, normalised_side)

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
        convs = self._convolutions(w)
        if self.normalised and norm is not Norm.RUNNING:
            parts = images.chunk(batches)
            return torch.cat([self._layers(x[None], w, convs, norm, gates, patch_moments(x)) for x in parts])
        return self._layers(images[None], w, convs, norm, gates)

    def side_by_side(self, images: Tensor, w: Mapping[str, Tensor], moments: Moments) -> Tensor:
        """Run several networks in one pass. Each argument has them first, and so has the flat result."""
        x = self._layers(images, w, self._convolutions(w), Norm.BATCH, None, moments)
        return x.reshape(len(x), len(images), -1).transpose(0, 1).to(images.dtype)

    def _convolutions(self, w: Mapping[str, Tensor]) -> dict[int, Convolution]:
        """Return the convolutions of the layers after the first."""
        return {layer: Convolution(self._arranged(w[f"{layer}.kernel"])) for layer in range(1, self.depth)}

    def _arranged(self, kernel: Tensor) -> Tensor:
        return filters_last(kernel, torch.bfloat16 if self.half else kernel.dtype)

    def _layers(
        self,
        images: Tensor,
        w: Mapping[str, Tensor],
        convs: Mapping[int, Convolution],
        norm: Norm,
        gates: Tensor | None,
        moments: Moments | None = None,
    ) -> Tensor:
        """Take images (networks, n, channels, H, W) to activations (n, networks * filters, H, W)."""
        first = self._first_weights(images, w, norm, moments)

        def apply(layer: int, x: Tensor) -> Tensor:
            bias = w[f"{layer}.bias"]
            if layer == 0:
                x = stem(x.transpose(0, 1), *first)
            elif self.normalised:
                # A batch's mean takes the bias away again, so only running means need it.
                x = convs[layer](x, None if self._keras else bias.to(x.dtype))
                x = pool_relu(self.batch_norm(x, w, layer, self.stats, layer, norm, 1))
            else:
                x = pool_relu(convs[layer](x), bias)
            return x if gates is None else x * gates[layer, :, None, None].to(x.dtype)

        count, channels, height, width = images.shape[1:]
        if self.fast_cpu and channels == 1:
            images = grey_channel_last(images)
        layers = [(partial(apply, 0), stem_chunk(len(first[0]), height, width))]
        for layer, conv in convs.items():
            # Batch norm needs the whole batch at once, unless it reads running statistics.
            size = count if moments else conv.chunk(height >> layer, width >> layer)
            layers.append((partial(apply, layer), size))
        return in_chunks(layers, aligned(images).transpose(0, 1))

    def _first_weights(
        self, images: Tensor, w: Mapping[str, Tensor], norm: Norm, moments: Moments | None
    ) -> tuple[Tensor, Tensor]:
        """Return the first layer's kernel and bias, with any batch norm folded in."""
        if not self.normalised:
            return self._arranged(w["0.kernel"]), w["0.bias"]
        if moments is None:
            mean, variance = self.stats[0, 0] - w["0.bias"], self.stats[0, 1]
        else:
            mean, variance = output_moments(w["0.kernel"], moments[0], aligned(moments[1]))
        if norm is Norm.TRACK:
            count = images[:, :, 0].numel()
            seen = torch.stack([mean + w["0.bias"], variance * count / (count - 1)])
            self.stats[0].lerp_(seen.detach(), BN_MOMENTUM)
        kernel, bias = fold(w["0.kernel"], w["0.scale"], w["0.shift"], mean, variance, self._epsilon)
        return self._arranged(kernel), bias.flatten()

    def batch_norm(
        self,
        x: Tensor,
        w: Mapping[str, Tensor],
        layer: int | str,
        stats: Tensor,
        row: int | Tensor,
        norm: Norm,
        batches: int,
    ) -> Tensor:
        """Normalise a layer of its own or a head's, whose running statistics are that `row` of `stats`."""
        scale, shift = w[f"{layer}.scale"].flatten(), w[f"{layer}.shift"].flatten()
        rows = slice(row, row + 1) if isinstance(row, int) else row
        # A copy, since autograd keeps these and a later pass may update the originals.
        running = (
            [aligned(row) for row in stats[rows].clone()[0]] if norm in (Norm.TRACK, Norm.RUNNING) else []
        )
        mean, variance = running or (None, None)

        def normalised(batch: Tensor) -> Tensor:
            function: Callable[..., Tensor] = accurate_batch_norm if self.fast_cpu else F.batch_norm
            return function(
                aligned(batch),
                mean,
                variance,
                weight=scale,  # by keyword, as `by_support` reads them
                bias=shift,
                training=norm is not Norm.RUNNING,
                momentum=BN_MOMENTUM,
                eps=self._epsilon,
            )

        x = torch.cat([normalised(batch) for batch in x.chunk(batches)]) if batches > 1 else normalised(x)
        if norm is Norm.TRACK:
            stats[rows] = torch.stack(running)
        return x

    @cached_property
    def module(self) -> nn.Module:
        with torch.device("meta"):
            module = stock_module(self.filters, self.depth, self.normalised)
        for path, view in zip(
            dict(module.named_parameters()), self.layout.split(self.weights.detach()).values(), strict=True
        ):
            layer, _, name = path.rpartition(".")
            setattr(module.get_submodule(layer), name, nn.Parameter(view))
        self._adopt(list(module.parameters()))
        for norm in self._share_statistics(module):
            norm.num_batches_tracked = self.stats.new_zeros((), dtype=torch.long)
        align_layers(module)
        return module

    def _share_statistics(self, module: nn.Module) -> list[nn.BatchNorm2d]:
        norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
        for norm, stats in zip(norms, self.stats, strict=True):
            norm.running_mean, norm.running_var = stats[0], stats[1]
        return norms

    def buffers(self) -> dict[str, Tensor]:
        return {"statistics": self.stats}

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        super().load(tensors)
        self.stats = tensors["trunk.statistics"]
        if self.parameters:
            self._share_statistics(self.module)

    def holding(self, tensors: Mapping[str, Tensor]) -> Self:
        other = copy.copy(self)
        vars(other).pop("module", None)
        other.weights, other.stats, other.parameters = tensors["trunk"], tensors["trunk.statistics"], ()
        return other

    def of_module(self) -> Self:
        weights = torch.cat([parameter.flatten() for parameter in self.module.parameters()])
        running = [buffer for buffer in self.module.buffers() if buffer.is_floating_point()]
        stats = torch.cat([weights.new_empty(0), *running])
        return self.holding({"trunk": weights, "trunk.statistics": stats.view(self.stats.shape)})

    def named_tensors(self, domain: int | None = None) -> dict[str, Tensor]:
        named = self.layout.split(self.weights)
        for layer, (mean, variance) in enumerate(self.stats):
            named |= {f"{layer}.mean": mean, f"{layer}.variance": variance}
        return named


def fresh_statistics(count: int, filters: int) -> np.ndarray:
    return np.tile([[0.0], [1.0]], (count, 1, filters))

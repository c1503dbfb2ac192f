"""SeqFOMAML's network: blocks of conv, batch norm, pooling and ReLU, then one shared linear layer."""

from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from seqml.config import TasksConfig
from seqml.fast import fast_gpu
from seqml.fast.folding import fold, output_moments, patch_moments
from seqml.fast.layers import conv, filters_last, pool_relu, stem
from seqml.networks.layout import Layout, Shape, conv_layer, linear_layer

BN_EPSILON = 1e-3
CPU_SEQUENCES_AT_ONCE = 1


@dataclass(frozen=True)
class Tasks:
    """Images, (sequences, tasks, images, channels, H, W), with the moments of each task's patches."""

    images: Tensor
    mean: Tensor
    covariance: Tensor

    @classmethod
    def of(cls, images: Tensor) -> Self:
        return cls(images, *patch_moments(images))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.images.shape[:2]

    def __getitem__(self, index: tuple[slice, slice | int]) -> Self:
        return type(self)(self.images[index], self.mean[index], self.covariance[index])


class Classifier:
    """Holds no weights. Every call takes several sequences' weights, (sequences, weights), and their tasks.

    Each task of each sequence is a batch-norm batch of its own.
    """

    def __init__(self, config: TasksConfig, channels: int) -> None:
        self.depth, self.ways, self.half = config.depth, config.ways, config.precision == "bf16"
        shapes: dict[str, Shape] = {}
        for layer in range(config.depth):
            shapes |= conv_layer(
                layer, config.filters if layer else channels, config.filters, normalised=True
            )
        side = config.image_size >> config.depth
        self.layout = Layout(shapes | linear_layer(config.filters * side**2, config.ways))

    def initial(self, rng: np.random.Generator) -> NDArray[np.generic]:
        """Keras's defaults: Glorot-uniform kernels, scales of 1, and zeros elsewhere."""

        def make(name: str, shape: Shape) -> NDArray[np.float64] | float:
            if not name.endswith("kernel"):
                return float(name.endswith("scale"))
            limit = np.sqrt(6 / ((shape[0] + shape[1]) * prod(shape[2:])))
            return rng.uniform(-limit, limit, shape)

        return self.layout.build(make)

    def logits(self, weights: Tensor, tasks: Tasks) -> Tensor:
        """(sequences, tasks, images, ways)."""
        logits = weights.new_empty((*tasks.images.shape[:3], self.ways))
        with torch.no_grad():
            for group in _groups(weights):
                for number in range(tasks.shape[1]):
                    logits[group, number] = self.forward(weights[group], tasks[group, number])
        return logits

    def gradient(self, weights: Tensor, tasks: Tasks) -> tuple[Tensor, Tensor]:
        """Each sequence's sum over tasks of the mean cross-entropy, (sequences,), and its gradient."""
        losses, gradients = weights.new_zeros(len(weights)), weights.new_zeros(weights.shape)
        for group in _groups(weights):
            own = weights[group].detach().requires_grad_()
            for number in range(tasks.shape[1]):
                logits = self.forward(own, tasks[group, number])
                # Images come class by class, so the right answers lie on a diagonal.
                right = logits.log_softmax(2).unflatten(1, (self.ways, -1)).diagonal(dim1=1, dim2=3)
                loss = -right.mean((1, 2))
                gradients[group].add_(torch.autograd.grad(loss.sum(), own)[0])
                losses[group].add_(loss.detach())
        return losses, gradients

    def forward(self, weights: Tensor, task: Tasks) -> Tensor:
        """The logits, (sequences, images, ways), of one task of each sequence."""
        w, dtype = self.layout.split(weights), torch.bfloat16 if self.half else weights.dtype
        # Batch norm takes away a conv's bias, which is therefore left out and has a gradient of zero.
        moments = output_moments(w["0.kernel"], task.mean, task.covariance)
        kernel, bias = fold(w["0.kernel"], w["0.scale"], w["0.shift"], *moments, BN_EPSILON)
        x = stem(task.images, filters_last(kernel, dtype), bias.flatten())
        for layer in range(1, self.depth):
            x = conv(x, filters_last(w[f"{layer}.kernel"], dtype))
            scale, shift = w[f"{layer}.scale"].flatten(), w[f"{layer}.shift"].flatten()
            x = pool_relu(F.batch_norm(x, None, None, scale, shift, True, eps=BN_EPSILON))
        x = x.reshape(len(x), len(weights), -1).transpose(0, 1).to(weights.dtype)
        return torch.baddbmm(w["linear.bias"][:, None], x, w["linear.kernel"].mT)


def _groups(weights: Tensor) -> list[slice]:
    """The sequences that share a pass: all of them on a GPU, and one on a CPU, for the sake of its cache."""
    size = len(weights) if fast_gpu() and not weights.is_cpu else CPU_SEQUENCES_AT_ONCE
    return [slice(first, first + size) for first in range(0, len(weights), size)]

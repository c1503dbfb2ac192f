"""SeqFOMAML's network: a backbone, then one linear layer that all tasks share."""

from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from seqml.data.episodes import Episodes
from seqml.devices import fast_gpu, is_gpu
from seqml.networks.fast.folding import fold, output_moments, patch_moments
from seqml.networks.fast.layers import conv, filters_last, pool_relu, stem
from seqml.networks.layout import Layout, Shape, aligned, conv_layer, linear_layer
from seqml.networks.module import ModuleTrunk
from seqml.networks.norm import Norm
from seqml.oldconfig import TasksConfig
from seqml.rng import Streams

BN_EPSILON = 1e-3


@dataclass(frozen=True)
class Tasks:
    """Images, (sequences, tasks, images, channels, H, W), and for `conv` each task's patch moments."""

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

    Each task of each sequence is a batch-norm batch of its own. The backbone is `conv`: blocks of
    convolution, batch norm, pooling and ReLU.
    """

    backbone: ModuleTrunk | None = None
    norm = Norm.TRANSDUCTIVE
    """Only meta-training has dropout."""

    def __init__(self, config: TasksConfig, channels: int) -> None:
        self.depth, self.ways, self.half = config.depth, config.ways, config.precision == "bf16"
        self.channels = channels
        shapes: dict[str, Shape] = {}
        for layer in range(config.depth):
            shapes |= conv_layer(
                layer, config.filters if layer else channels, config.filters, normalised=True
            )
        side = config.image_size >> config.depth
        self.layout = Layout(shapes | linear_layer(config.filters * side**2, config.ways))

    def initial(self, rng: np.random.Generator) -> NDArray[np.generic]:
        return self.layout.build(partial(_keras_default, rng))

    def tasks(self, episodes: Episodes) -> tuple[Tasks, Tasks]:
        """The support sets and the query sets."""
        return Tasks.of(episodes.support), Tasks.of(episodes.query)

    def named_tensors(self, weights: Tensor) -> dict[str, Tensor]:
        return self.layout.split(weights)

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
        w = self.layout.operands(weights)
        return torch.baddbmm(w["linear.bias"][:, None], self.embed(weights, w, task), w["linear.kernel"].mT)

    def embed(self, weights: Tensor, w: dict[str, Tensor], task: Tasks) -> Tensor:
        """What the linear layer takes, (sequences, images, size). `w` is `weights` by name."""
        dtype = torch.bfloat16 if self.half else weights.dtype
        # Batch norm takes away a conv's bias, which is therefore left out and has a gradient of zero.
        moments = output_moments(w["0.kernel"], task.mean, aligned(task.covariance))
        kernel, bias = fold(w["0.kernel"], w["0.scale"], w["0.shift"], *moments, BN_EPSILON)
        x = stem(aligned(task.images), filters_last(kernel, dtype), bias.flatten())
        for layer in range(1, self.depth):
            x = conv(x, filters_last(w[f"{layer}.kernel"], dtype))
            scale, shift = w[f"{layer}.scale"].flatten(), w[f"{layer}.shift"].flatten()
            x = pool_relu(F.batch_norm(x, None, None, scale, shift, True, eps=BN_EPSILON))
        return x.reshape(len(x), len(weights), -1).transpose(0, 1).to(weights.dtype)


class ModuleClassifier(Classifier):
    """On any other backbone. A frozen one's tasks hold features in place of images."""

    backbone: ModuleTrunk

    def __init__(self, config: TasksConfig, streams: Streams) -> None:
        self.backbone, self.ways, self.channels = ModuleTrunk(config, streams), config.ways, 3
        self._stored = not (self.backbone.frozen and config.backbone == "pretrained")
        shapes = {f"trunk.{name}": shape for name, shape in self.backbone.layout.shapes.items()}
        self._linear = Layout(linear_layer(self.backbone.shape[0], config.ways))
        self.layout = Layout(shapes | self._linear.shapes)

    def initial(self, rng: np.random.Generator) -> NDArray[np.generic]:
        linear = self._linear.build(partial(_keras_default, rng))
        return np.concatenate([self.backbone.weights.numpy(force=True), linear])

    def tasks(self, episodes: Episodes) -> tuple[Tasks, Tasks]:
        episodes = episodes.known_features() or self._frozen(episodes)
        return Tasks(*[episodes.support] * 3), Tasks(*[episodes.query] * 3)

    def _frozen(self, episodes: Episodes) -> Episodes:
        def features(x: Tensor) -> Tensor:
            each = [self.backbone.features(task, Norm.RUNNING) for task in x.flatten(0, 1)]
            return torch.stack(each).unflatten(0, x.shape[:2])

        return (
            Episodes(features(episodes.support), features(episodes.query))
            if self.backbone.frozen
            else episodes
        )

    def named_tensors(self, weights: Tensor) -> dict[str, Tensor]:
        others = {f"trunk.{name}": own for name, own in self.backbone.named_tensors().items() if self._stored}
        return others | self.layout.split(weights)

    def embed(self, weights: Tensor, w: dict[str, Tensor], task: Tasks) -> Tensor:
        if self.backbone.frozen:
            return task.images
        trunks = weights[:, : len(self.backbone.weights)]
        return torch.stack(
            [self.backbone.features(x, self.norm, 1, own) for x, own in zip(task.images, trunks, strict=True)]
        )


def make_classifier(config: TasksConfig, channels: int, streams: Streams) -> Classifier:
    return Classifier(config, channels) if config.backbone == "conv" else ModuleClassifier(config, streams)


def _keras_default(rng: np.random.Generator, name: str, shape: Shape) -> NDArray[np.float64] | float:
    """Glorot-uniform kernels, scales of 1, and zeros elsewhere."""
    if not name.endswith("kernel"):
        return float(name.endswith("scale"))
    limit = np.sqrt(6 / ((shape[0] + shape[1]) * prod(shape[2:])))
    return rng.uniform(-limit, limit, shape)


def _groups(weights: Tensor) -> list[slice]:
    """The sequences that share a pass: all of them on a GPU, and one on a CPU, for the sake of its cache."""
    size = len(weights) if fast_gpu() and is_gpu(weights.device) else 1
    return [slice(first, first + size) for first in range(0, len(weights), size)]

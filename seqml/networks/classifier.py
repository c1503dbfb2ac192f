"""SeqFOMAML's network: blocks of conv, batch norm, pooling and ReLU, then one shared linear layer."""

from math import prod

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from seqml.config import TasksConfig
from seqml.data.episodes import labels
from seqml.networks.layout import Layout, Shape, conv_layer, linear_layer

BN_EPSILON = 1e-3


class Classifier:
    """Holds no weights. Every call takes several sequences' weights, (sequences, weights), and their images,
    (sequences, tasks, images, channels, H, W). Each task of each sequence is a batch-norm batch of its own.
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

    def logits(self, weights: Tensor, images: Tensor) -> Tensor:
        """(sequences, tasks, images, ways)."""
        with torch.no_grad():
            return torch.stack(
                [
                    torch.stack([self.forward(own, task) for task in tasks])
                    for own, tasks in zip(weights, images, strict=True)
                ]
            )

    def gradient(self, weights: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        """Each sequence's sum over tasks of the mean cross-entropy, (sequences,), and its gradient."""
        losses, gradients = weights.new_zeros(len(weights)), torch.zeros_like(weights)
        target = labels(images.shape[2], self.ways, images.device)
        for sequence, tasks in enumerate(images):
            own = weights[sequence].detach().requires_grad_()
            for task in tasks:
                loss = F.cross_entropy(self.forward(own, task), target)
                gradients[sequence] += torch.autograd.grad(loss, own)[0]
                losses[sequence] += loss.detach()
        return losses, gradients

    def forward(self, weights: Tensor, images: Tensor) -> Tensor:
        """One task's logits, (images, ways), under one set of weights."""
        w = self.layout.split(weights)
        x = images.bfloat16() if self.half else images
        for layer in range(self.depth):
            x = F.conv2d(x, w[f"{layer}.kernel"].to(x.dtype), w[f"{layer}.bias"].to(x.dtype), padding=1)
            x = F.batch_norm(x, None, None, w[f"{layer}.scale"], w[f"{layer}.shift"], True, eps=BN_EPSILON)
            x = F.max_pool2d(x, 2).relu()
        return F.linear(x.flatten(1).to(weights.dtype), w["linear.kernel"], w["linear.bias"])

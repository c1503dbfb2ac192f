"""SeqFOMAML's network, a backbone and one linear layer, for several sequences that advance together."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from seqml.data.episodes import Episodes
from seqml.devices import fast_gpu, is_gpu
from seqml.networks.conv import ConvTrunk
from seqml.networks.fast.backprop import MOST_PIXELS, add_gradient
from seqml.networks.fast.folding import patch_moments
from seqml.networks.layout import Layout
from seqml.networks.norm import Norm
from seqml.networks.trunk import Trunk


@dataclass(frozen=True)
class TaskSets:
    """The support sets or the query sets of some tasks: (sequences, tasks, items, ...), class by class."""

    items: Tensor
    moments: tuple[Tensor, ...] = ()
    """For `conv`, those of each set's patches."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.items.shape[:2]

    def __getitem__(self, index: tuple[slice, slice | int]) -> Self:
        return type(self)(self.items[index], tuple(moment[index] for moment in self.moments))


@dataclass(frozen=True)
class Lockstep:
    """Every call takes several sequences' weights, (sequences, weights), and their tasks.

    Each task of each sequence is a batch-norm batch of its own.
    """

    backbone: Trunk
    layout: Layout
    ways: int

    def tasks(self, episodes: Episodes) -> tuple[TaskSets, TaskSets]:
        """Return the support sets and the query sets. A frozen backbone's hold features."""
        if known := episodes.known_features():
            return TaskSets(known.support), TaskSets(known.query)
        return self.sets(episodes.support), self.sets(episodes.query)

    def sets(self, items: Tensor) -> TaskSets:
        if isinstance(self.backbone, ConvTrunk):
            return TaskSets(items, patch_moments(items))
        if self.backbone.frozen:
            features = [self.backbone.features(task, Norm.RUNNING) for task in items.flatten(0, 1)]
            return TaskSets(torch.stack(features).unflatten(0, items.shape[:2]))
        return TaskSets(items)

    def gradient(self, weights: Tensor, tasks: TaskSets) -> tuple[Tensor, Tensor]:
        """Each sequence's sum over tasks of the mean cross-entropy, (sequences,), and its gradient."""
        losses, gradients = weights.new_zeros(len(weights)), weights.new_zeros(weights.shape)
        add = self._add_by_hand if self._is_faster_by_hand(tasks) else self._add_by_autograd
        for group in _groups(weights):
            for number in range(tasks.shape[1]):
                losses[group].add_(add(weights[group], tasks[group, number], gradients[group]))
        return losses, gradients

    def _is_faster_by_hand(self, tasks: TaskSets) -> bool:
        if not isinstance(self.backbone, ConvTrunk) or not self.backbone.fast_cpu or self.backbone.half:
            return False
        images, channels, height, width = tasks.items.shape[2:]
        return channels == 1 and images * height * width <= MOST_PIXELS

    def _add_by_autograd(self, weights: Tensor, task: TaskSets, totals: Tensor) -> Tensor:
        """Add to `totals` the gradient of one task of each sequence, and return the losses."""
        theta = weights.detach().requires_grad_()
        logits = self.forward(theta, task)
        # Images come class by class, so the right answers lie on a diagonal.
        right = logits.log_softmax(2).unflatten(1, (self.ways, -1)).diagonal(dim1=1, dim2=3)
        loss = -right.mean((1, 2))
        totals.add_(torch.autograd.grad(loss.sum(), theta)[0])
        return loss.detach()

    def _add_by_hand(self, weights: Tensor, task: TaskSets, totals: Tensor) -> Tensor:
        """Do the same for the one sequence that a CPU takes at a time."""
        assert isinstance(self.backbone, ConvTrunk)
        mean, covariance = task.moments
        w, parts = self.layout.split(weights[0]), self.layout.split(totals[0])
        return add_gradient(w, parts, self.backbone.depth, task.items[0], mean[0], covariance[0])

    def forward(self, weights: Tensor, task: TaskSets) -> Tensor:
        """The logits, (sequences, images, ways), of one task of each sequence."""
        w = self.layout.operands(weights)
        return torch.baddbmm(w["linear.bias"][:, None], self.embed(weights, w, task), w["linear.kernel"].mT)

    def embed(self, weights: Tensor, w: dict[str, Tensor], task: TaskSets) -> Tensor:
        """What the linear layer takes, (sequences, images, size). `w` is `weights` by name."""
        backbone = self.backbone
        if isinstance(backbone, ConvTrunk):
            mean, covariance = task.moments
            return backbone.side_by_side(task.items, w, (mean, covariance))
        if backbone.frozen:
            return task.items
        trunks = weights[:, : len(backbone.weights)]
        pairs = zip(task.items, trunks, strict=True)
        return torch.stack([backbone.features(x, Norm.TRACK, 1, trunk) for x, trunk in pairs])


def _groups(weights: Tensor) -> list[slice]:
    """The sequences that share a pass: all of them on a GPU, and one on a CPU, for the sake of its cache."""
    size = len(weights) if fast_gpu() and is_gpu(weights.device) else 1
    return [slice(first, first + size) for first in range(0, len(weights), size)]

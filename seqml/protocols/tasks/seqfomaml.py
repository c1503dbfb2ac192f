"""SeqFOMAML for a batch of sequences that advance together: the fast path of the paper's own settings."""

from collections.abc import Callable

from torch import Tensor

from seqml.networks.fast.lockstep import TaskSets
from seqml.optim import sgd

Gradient = Callable[[Tensor, TaskSets], tuple[Tensor, Tensor]]
"""Weights (sequences, weights), tasks (sequences, tasks) -> losses and gradients, summed over tasks."""


def _adapt(gradient: Gradient, phi: Tensor, support: TaskSets, steps: int, rate: float) -> Tensor:
    """Learn one task of each sequence, by full-batch SGD."""
    return sgd(lambda phi: [gradient(phi, support)[1]], [phi], steps, rate)[0]


def meta_gradient(
    gradient: Gradient, start: Tensor, support: TaskSets, query: TaskSets, steps: int, rate: float, both: bool
) -> tuple[Tensor, Tensor]:
    """The objective and its first-order gradient at `start`, averaged over the sequences.

        g = 1/L sum_i grad l(phi_L; Q_i)  +  1/L sum_i grad l(phi_i; Q_i)

    where phi_i is `start` after tasks 1 to i. Without `both`, only the first sum is taken.
    """
    sequences, length = support.shape[:2]
    phi = start.expand(sequences, -1)
    loss, g = start.new_zeros(sequences), start.new_zeros(phi.shape)

    def add(tasks: slice, times: int = 1) -> None:
        losses, gradients = gradient(phi, query[:, tasks])
        loss.add_(losses, alpha=times)
        g.add_(gradients, alpha=times)

    for i in range(length):
        phi = _adapt(gradient, phi, support[:, i : i + 1], steps, rate)
        if both:
            # The last task's term is the same in both sums.
            add(slice(i, i + 1), times=2 if i == length - 1 else 1)
    remaining = length - 1 if both else length
    if remaining:
        add(slice(remaining))
    return loss.mean() / length, g.mean(0) / length

"""Plain gradient descent, the inner loop of ANIL, MAML and SeqFOMAML."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def sgd(
    gradients: Callable[..., Sequence[Tensor]], weights: Sequence[Tensor], steps: int, rate: float
) -> Sequence[Tensor]:
    """Take steps along `gradients(*weights)`. The result is of second order if those carry a graph."""
    for _ in range(steps):
        weights = [w.sub(g, alpha=rate) for w, g in zip(weights, gradients(*weights), strict=True)]
    return weights

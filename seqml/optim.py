"""Plain SGD, and Adam with its direction laid open: methods scale it, mask it and differentiate along it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from seqml.deferred import torch

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


def sgd(
    gradients: Callable[..., Sequence[torch.Tensor]], weights: Sequence[torch.Tensor], steps: int, rate: float
) -> Sequence[torch.Tensor]:
    """Take steps along `gradients(*weights)`. The result is of second order if those carry a graph."""
    for _ in range(steps):
        weights = [w.sub(g, alpha=rate) for w, g in zip(weights, gradients(*weights), strict=True)]
    return weights


def decayed(gradient: torch.Tensor, weights: torch.Tensor, decay: float) -> torch.Tensor:
    """Add the gradient of decay / 2 * |weights|^2."""
    return gradient.add(weights.detach(), alpha=decay) if decay else gradient


def adam_direction(moments: dict[str, torch.Tensor], gradient: torch.Tensor) -> torch.Tensor:
    """Advance `moments` (empty at first) in place, and return u = m_hat / (sqrt(v_hat) + epsilon)."""
    if not moments:
        moments["m"], moments["v"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
        moments["t"] = gradient.new_zeros((), dtype=torch.float64)
    t = moments["t"].add_(1)
    m = moments["m"].lerp_(gradient, 1 - BETA1)
    v = moments["v"].mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
    return (m / (1 - BETA1**t)).div_((v / (1 - BETA2**t)).sqrt_().add_(EPSILON))


def rate_factor(schedule: str, step: int, steps: int) -> float:
    """Return what the learning rate is multiplied by, after `step` of `steps`."""
    if schedule == "cosine":
        return (1 + math.cos(math.pi * step / max(steps, 1))) / 2
    return 0.1 ** ((2 * step >= steps) + (4 * step >= 3 * steps)) if schedule == "step" else 1.0

"""Batch norm with the channels last in memory, whose statistics do not suffer from a large batch.

In that layout, torch adds a channel's values one by one on a CPU. On images with a flat background the
errors of rounding then add up, to 2% of the output for 50 images of 84 pixels. Its `mean` adds in stages.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import wrap_torch_function

from seqml.networks.fast.cpu import is_plain_float

FEWEST_VALUES = 2**12
"""For each channel. With fewer, torch's own is right to a few parts in 100,000."""


@wrap_torch_function(lambda x, *_, **__: (x,))  # `by_support` steps in here.
def accurate_batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """`F.batch_norm` of images."""
    count = x.numel() // x.shape[1]
    if not training or count < FEWEST_VALUES or not is_plain_float(x, weight, bias):
        return F.batch_norm(x, running_mean, running_var, weight, bias, training, momentum, eps)
    y: Tensor
    y, mean, variance = _Normalised.apply(x, weight, bias, eps)
    if running_mean is not None and running_var is not None:
        # As in torch's own, autograd does not learn of these changes.
        running_mean.data.lerp_(mean, momentum)
        running_var.data.lerp_(variance * count / (count - 1), momentum)
    return y


class _Normalised(torch.autograd.Function):
    generate_vmap_rule = True  # `torch.func` asks for it even if it transforms only later layers.

    @staticmethod
    def forward(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
        mean = x.mean((0, 2, 3))
        y = x - mean[:, None, None]
        variance = y.square().mean((0, 2, 3))
        y *= ((variance + eps).rsqrt() * (1 if weight is None else weight))[:, None, None]
        return y if bias is None else y.add_(bias[:, None, None]), mean, variance

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, outputs: Any) -> None:
        (x, weight, _, ctx.eps), (_, mean, variance) = inputs, outputs
        ctx.save_for_backward(x, weight, mean, (variance + ctx.eps).rsqrt())
        ctx.mark_non_differentiable(mean, variance)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, *_: Any) -> Any:
        x, weight, mean, inverse_deviation = ctx.saved_tensors
        gradients = torch.ops.aten.native_batch_norm_backward(
            gradient, x, weight, None, None, mean, inverse_deviation, True, ctx.eps, ctx.needs_input_grad[:3]
        )
        return *gradients, None

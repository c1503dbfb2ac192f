"""`layers.stem` and `layers.pool_relu` on a GPU, each a single pass over memory.

Both keep a byte for each output: which of its window's four values it came from, or `OFF` if ReLU zeroed it.
"""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.nn.grad import conv2d_weight

from seqml.networks.fast import kernels

STEM_PLACES = 64
STEM_PROGRAMS = 528


class PoolRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        n, channels, height, width = ctx.shape = x.shape
        out, which = _pooled(n, channels, height, width, x)
        kernels.pool[(triton.cdiv(out.numel(), 1024),)](
            x, bias, out, which, out.numel(), channels, height, width, 1024
        )
        ctx.save_for_backward(which)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        (which,) = ctx.saved_tensors
        bias_gradient = (
            (gradient * (which != kernels.OFF.value)).sum((0, 2, 3)) if ctx.needs_input_grad[1] else None
        )
        if torch.is_grad_enabled():
            return _differentiable_spread(gradient, which, ctx.shape), bias_gradient
        n, channels, height, width = ctx.shape
        spread = gradient.new_empty(n, height, width, channels).movedim(-1, 1)
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        count = spread.numel()
        kernels.spread[(triton.cdiv(count, 1024),)](
            gradient, which, spread, count, channels, height, width, 1024
        )
        return spread, bias_gradient


class Stem(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        groups, n, channels, height, width = images.shape
        filters = len(kernel) // groups
        if not images[0].movedim(1, -1).is_contiguous():
            images = images.movedim(2, -1).contiguous().movedim(-1, 2)
        out, which = _pooled(n, len(kernel), height, width, kernel)
        exact = kernel.dtype == torch.float32 and torch.backends.cudnn.conv.fp32_precision != "tf32"  # type: ignore[attr-defined]
        places = out.numel() // len(kernel)
        ctx.sizes = {
            "places": places,
            "group_stride": images.stride(0),
            "GROUPS": groups,
            "FILTERS": filters,
            "CHANNELS": channels,
            "HEIGHT": height,
            "WIDTH": width,
            "TAPS": triton.next_power_of_2(9 * channels + 1),
            "PRECISION": "ieee" if exact else "tf32",
            "PLACES": STEM_PLACES,
        }
        grid = (triton.cdiv(places, STEM_PLACES), groups, triton.cdiv(filters, kernels.BLOCK.value))
        kernels.stem[grid](
            images, kernel.movedim(1, -1).contiguous(), bias.contiguous(), out, which, **ctx.sizes
        )
        ctx.save_for_backward(images, which)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        images, which = ctx.saved_tensors
        groups, n, channels, height, width = images.shape
        total, sizes = gradient.shape[1], ctx.sizes
        if torch.is_grad_enabled():
            spread = _differentiable_spread(gradient, which, (n, total, height, width))
            x = images.transpose(0, 1).flatten(1, 2).to(spread.dtype)
            kernel = conv2d_weight(x, (total, channels, 3, 3), spread, padding=1, groups=groups)
            return None, kernel, spread.sum((0, 2, 3))
        # Each program sums a share of the places, so that the result does not depend on their timing.
        programs = min(triton.cdiv(sizes["places"], STEM_PLACES), max(1, STEM_PROGRAMS // groups))
        shares = gradient.new_empty(programs, total, sizes["TAPS"], dtype=torch.float32)
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        grid = (programs, groups, triton.cdiv(sizes["FILTERS"], kernels.BLOCK.value))
        kernels.stem_gradient[grid](images, gradient, which, shares, **sizes)
        sums = shares.sum(0)
        return (
            None,
            sums[:, : 9 * channels].unflatten(1, (3, 3, channels)).movedim(-1, 1),
            sums[:, 9 * channels],
        )


def _pooled(n: int, channels: int, height: int, width: int, like: Tensor) -> tuple[Tensor, Tensor]:
    out = like.new_empty(n, height // 2, width // 2, channels).movedim(-1, 1)
    return out, torch.empty_like(out, dtype=torch.uint8)


def _differentiable_spread(gradient: Tensor, which: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`kernels.spread` in torch's own operations, for a method that takes second derivatives."""
    corners = torch.stack([gradient * (which == corner) for corner in range(4)], 2)
    spread = torch.nn.functional.pixel_shuffle(corners.flatten(1, 2), 2)
    return torch.nn.functional.pad(spread, (0, shape[3] % 2, 0, shape[2] % 2))

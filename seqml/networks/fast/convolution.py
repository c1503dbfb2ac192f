"""A 3x3 convolution that keeps an image's size, by Winograd's algorithm where that is faster."""

from contextlib import suppress
from functools import cache, lru_cache
from math import ceil
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.graph import disable_saved_tensors_hooks

from seqml.devices import fast_cpu
from seqml.networks.fast.winograd import Tiling

FEWEST_CHANNELS = 32
FEWEST_PIXELS, CHUNK_PIXELS = 16, 80
"""For each channel. A chunk of images should outweigh the kernel that it reads, and yet stay in the cache."""

_tiling = lru_cache(32)(Tiling)


class Convolution:
    """`F.conv2d` with a padding of 1. Make one for all the chunks of a pass, which then share its work."""

    def __init__(self, kernel: Tensor) -> None:
        self._kernel, self._channels = kernel, min(kernel.shape[:2])
        self._wide = is_wide(kernel) and is_plain_float(kernel)
        self._transformed = cache(lambda tiling: tiling.g(kernel))

    def chunk(self, height: int, width: int) -> int:
        """Return how many images it takes best at a time. Twice as many do little harm."""
        return max(1, CHUNK_PIXELS * self._channels // (height * width)) if self._wide else 1

    def __call__(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        n, channels, height, width = x.shape
        groups = channels // self._kernel.shape[1]
        if not self._wide or groups > 1 or n * height * width < FEWEST_PIXELS * self._channels:
            return F.conv2d(x, self._kernel, bias, padding=1, groups=groups)
        most = 2 * self.chunk(height, width)
        tiling = _tiling(most, height, width, x.dtype)
        kernel = self._transformed(tiling)

        def convolved(images: Tensor) -> Tensor:
            y: Tensor = _Derivatives.apply(tiling, (False, False, True), images, kernel, None)[2]
            return y if bias is None else y.add_(bias[:, None, None])

        return torch.cat([*map(convolved, x.chunk(ceil(n / most)))]) if n > most else convolved(x)


def is_wide(weights: Tensor) -> bool:
    """Whether they are those of a layer that can gain from the fast CPU paths."""
    return weights.is_cpu and weights.dim() > 1 and min(weights.shape[:2]) >= FEWEST_CHANNELS


def is_plain_float(*tensors: Tensor) -> bool:
    """Whether these are computed in full single precision on a CPU that suits, with autograd as it comes."""
    mkldnn: Any = torch.backends.mkldnn
    return (
        all(x.is_cpu and x.dtype == torch.float32 and x.layout == torch.strided for x in tensors)
        and all(type(x) in (Tensor, nn.Parameter) and torch.func.debug_unwrap(x) is x for x in tensors)
        and {mkldnn.matmul.fp32_precision, mkldnn.conv.fp32_precision} <= {"none", "ieee"}
        and not torch.is_autocast_enabled("cpu")
        and bool(fast_cpu())
        and not _has_saving_hooks()
    )


def _has_saving_hooks() -> bool:
    """`torch.utils.checkpoint` has them, and would compute the pass again with torch's own layers."""
    with suppress(RuntimeError), disable_saved_tensors_hooks(""):
        return False
    return True


class _Derivatives(torch.autograd.Function):
    """The `wanted` derivatives of sum(conv(x, kernel) * y), by x, by the transformed kernel and by y.

    The last is the convolution itself. The sum is linear in each of the three, so the derivatives of every
    order are of this kind too.
    """

    @staticmethod
    def forward(ctx: Any, tiling: Tiling, wanted: tuple[bool, ...], x: Any, kernel: Any, y: Any) -> Any:
        ctx.tiling = tiling
        ctx.save_for_backward(x, kernel, y)
        ctx.set_materialize_grads(False)
        by_x = by_kernel = by_y = None
        at_points, groups = tiling.b(x), tiling.points
        if wanted[0] or wanted[1]:
            mask = [*wanted[:2], False]
            by_x, by_kernel, _ = torch.ops.aten.convolution_backward(
                tiling.a(y), at_points, kernel, None, [1], [0, 1], [1], False, [0], groups, mask
            )
        if wanted[2]:
            by_y = tiling.a.transposed(F.conv2d(at_points, kernel, padding=(0, 1), groups=groups))
        return None if by_x is None else tiling.b.transposed(by_x), by_kernel if wanted[1] else None, by_y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        saved = ctx.saved_tensors
        totals: list[Any] = [None] * 3
        for place, gradient in enumerate(gradients):
            wanted = [needed and other != place for other, needed in enumerate(ctx.needs_input_grad[2:])]
            if gradient is not None and any(wanted):
                parts = _Derivatives.apply(ctx.tiling, wanted, *saved[:place], gradient, *saved[place + 1 :])
                for other, part in enumerate(parts):
                    if wanted[other]:
                        totals[other] = part if totals[other] is None else totals[other] + part
        return None, None, *totals

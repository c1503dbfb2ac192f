"""A 3x3 convolution that keeps an image's size, by Winograd's algorithm where that is faster."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from math import ceil
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from seqml.networks.fast.cpu import is_plain_float
from seqml.networks.fast.winograd import Tiling

FEWEST_CHANNELS, FEWEST_PIXELS = 48, 1500
"""With fewer channels or pixels, the transforms of the images or of the kernel cost more than they save."""
CHUNK_PIXELS_PER_CHANNEL = 80
"""More would leave the cache."""

_tiling = lru_cache(32)(Tiling)


class Convolution:
    """`F.conv2d` with a padding of 1. Make one for all the chunks of a pass, which then share its work."""

    def __init__(self, kernel: Tensor) -> None:
        self._kernel, self._channels = kernel, min(kernel.shape[:2])
        x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        self._suits = x86 and self._channels >= FEWEST_CHANNELS and is_plain_float(kernel)
        self._transformed = cache(lambda tiling: tiling.g(kernel))

    def chunk(self, height: int, width: int) -> int:
        """Return how many images it takes best at a time. Twice as many do little harm."""
        return max(1, CHUNK_PIXELS_PER_CHANNEL * self._channels // (height * width)) if self._suits else 1

    def __call__(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if not self._is_worth_transforming(x):
            return direct_conv(x, self._kernel, bias)
        n, _, height, width = x.shape
        most = 2 * self.chunk(height, width)
        tiling = _tiling(most, height, width, x.dtype)
        kernel = self._transformed(tiling)

        def convolved(images: Tensor) -> Tensor:
            y: Tensor = _Derivatives.apply(tiling, (False, False, True), images, kernel, None)[2]
            return y if bias is None else y.add_(bias[:, None, None])

        return torch.cat([*map(convolved, x.chunk(ceil(n / most)))]) if n > most else convolved(x)

    def by_hand(self, x: Tensor) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, Tensor]]]:
        """Return the output, and a function from its gradient to those of `x` and the kernel."""
        if not self._is_worth_transforming(x):
            kernel = self._kernel.contiguous(memory_format=torch.channels_last)
            return direct_conv(x, kernel), lambda by_y: _gradients(by_y, x, kernel)
        n, _, height, width = x.shape
        tiling = _tiling(n, height, width, x.dtype)
        at_points, kernel = tiling.b(x), tiling.g(self._kernel)

        def backward(by_y: Tensor) -> tuple[Tensor, Tensor]:
            by_x, by_kernel = _gradients(tiling.a(by_y), at_points, kernel)
            return tiling.b.transposed(by_x), tiling.g_transposed(by_kernel)

        return tiling.a.transposed(direct_conv(at_points, kernel)), backward

    def _is_worth_transforming(self, x: Tensor) -> bool:
        n, channels, height, width = x.shape
        return self._suits and channels == self._kernel.shape[1] and n * height * width >= FEWEST_PIXELS


def direct_conv(x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    """Convolve by torch and keep the size, in as many groups as `x` has channels for."""
    padding, groups = _padding_and_groups(x, kernel)
    return F.conv2d(x, kernel, bias, padding=padding, groups=groups)


def _gradients(by_y: Tensor, x: Tensor, kernel: Tensor, wanted: Sequence[bool] = (True, True)) -> Any:
    """Return the gradients of `x` and the kernel, given that of `direct_conv`'s output."""
    padding, groups = _padding_and_groups(x, kernel)
    how = None, [1], padding, [1], False, [0], groups, [*wanted, False]
    return torch.ops.aten.convolution_backward(by_y, x, kernel, *how)[:2]


def _padding_and_groups(x: Tensor, kernel: Tensor) -> tuple[list[int], int]:
    return [side // 2 for side in kernel.shape[2:]], x.shape[1] // kernel.shape[1]


class _Derivatives(torch.autograd.Function):
    """The `wanted` derivatives of sum(conv(x, kernel) * y), by x, by the transformed kernel and by y.

    The last is the convolution itself. The sum is linear in each of the three, so the derivatives of every
    order are of this kind too.
    """

    generate_vmap_rule = True  # `torch.func` asks for it even if it transforms only later layers.

    @staticmethod
    def forward(tiling: Tiling, wanted: Sequence[bool], x: Any, kernel: Any, y: Any) -> Any:
        by_x = by_kernel = by_y = None
        at_points = tiling.b(x)
        if wanted[0] or wanted[1]:
            by_x, by_kernel = _gradients(tiling.a(y), at_points, kernel, wanted[:2])
        if wanted[2]:
            by_y = tiling.a.transposed(direct_conv(at_points, kernel))
            by_y = by_y.detach()  # Autograd would forbid a change in place to a view.
        return None if by_x is None else tiling.b.transposed(by_x), by_kernel if wanted[1] else None, by_y

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, outputs: Any) -> None:
        ctx.tiling, _, *operands = inputs
        ctx.save_for_backward(*operands)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        saved = ctx.saved_tensors
        derive: Any = _Derivatives.apply if torch.is_grad_enabled() else _Derivatives.forward
        totals: list[Any] = [None] * 3
        for place, gradient in enumerate(gradients):
            wanted = [needed and other != place for other, needed in enumerate(ctx.needs_input_grad[2:])]
            if gradient is not None and any(wanted):
                parts = derive(ctx.tiling, wanted, *saved[:place], gradient, *saved[place + 1 :])
                for other, part in enumerate(parts):
                    if wanted[other]:
                        totals[other] = part if totals[other] is None else totals[other] + part
        return None, None, *totals

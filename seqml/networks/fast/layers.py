"""Convolution, pooling and ReLU, arranged to move little memory.

Activations are (images, channels, H, W) with the channels last in memory. Several networks run side by side
as groups of channels. Pooling commutes with a bias and with ReLU, so it comes first and they touch a quarter
of the values; what the backward pass keeps of the unpooled values is only which one was largest.
"""

import shutil
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from math import ceil
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from seqml.devices import fast_gpu
from seqml.networks.fast.convolution import direct_conv

CPU_CHUNK_BYTES = 4 * 2**20
"""A CPU takes as many images at a time as keep the first layer's output in its cache."""
_TWICE = ContextVar("twice", default=False)


def filters_last(kernel: Tensor, dtype: torch.dtype) -> Tensor:
    """Kernels (..., filters, inputs, 3, 3) as `conv` wants them, the groups one after another."""
    return kernel.movedim(-3, -1).to(dtype).contiguous().flatten(0, -4).movedim(-1, 1)


def grey_channel_last(images: Tensor) -> Tensor:
    """View grey images (..., 1, H, W) with the only strides that lead torch to its fast convolution."""
    return images.squeeze(-3).unsqueeze(-1).movedim(-1, -3)


def pool_relu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    """relu(max_pool(x + bias))"""
    if fused := _fused(x):
        with torch.cuda.device_of(x):  # Triton launches on the current card, wherever the tensors are.
            return fused.PoolRelu.apply(x, bias)
    return _PoolRelu.apply(x, bias)


def stem(images: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """The first layer, relu(max_pool(conv(images) + bias)), for `images` (groups, n, channels, H, W)."""
    if (fused := _fused(kernel)) and not images.requires_grad:
        with torch.cuda.device_of(kernel):
            return fused.Stem.apply(images, kernel, bias)
    x = images.permute(1, 3, 4, 0, 2).flatten(3).to(kernel.dtype).movedim(-1, 1)
    return pool_relu(direct_conv(x, kernel), bias)


def stem_chunk(filters: int, height: int, width: int) -> int:
    """Return how many images `stem` should take at a time."""
    return max(1, CPU_CHUNK_BYTES // (4 * filters * height * width))


def in_chunks(layers: Sequence[tuple[Callable[[Tensor], Tensor], int]], images: Tensor) -> Tensor:
    """Apply layers in turn, on a CPU each to about so many images at a time.

    A layer takes a whole number of the chunks of the one before it, while they are still in the cache.
    """
    if not layers:
        return images
    *before, (last, _) = layers
    size = 1
    for _, best in layers:
        size *= ceil(best / size)
    if not images.is_cpu or len(images) <= size:
        return last(in_chunks(before, images))
    return torch.cat([last(in_chunks(before, part)) for part in images.split(size)])


class _PoolRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None) -> Tensor:
        out, largest = F.max_pool2d(x, 2, return_indices=True)
        if bias is not None:
            out += bias[:, None, None]
        if any(ctx.needs_input_grad):
            ctx.shape = x.shape
            ctx.save_for_backward(out, largest.short() if x.shape[2] * x.shape[3] < 2**15 else largest.int())
        return out.relu_()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        out, largest = ctx.saved_tensors
        gradient = torch.ops.aten.threshold_backward(gradient, out, 0)
        like = torch.empty(ctx.shape, dtype=out.dtype, device=out.device, memory_format=torch.channels_last)
        spread = torch.ops.aten.max_pool2d_with_indices_backward(
            gradient, like, 2, 2, 0, 1, False, largest.long()
        )
        return spread, gradient.sum((0, 2, 3)) if ctx.needs_input_grad[1] else None


def _fused(like: Tensor) -> Any:
    """The module of GPU kernels, if they can serve this tensor."""
    suits = like.dtype != torch.float64 and not _TWICE.get()
    return like.is_cuda and suits and fast_gpu() and gpu_kernels(like.device)


@contextmanager
def twice_differentiable(wanted: bool) -> Iterator[None]:
    """Do without our GPU kernels and torch's fused attention, whose backward passes have no derivative."""
    token = _TWICE.set(wanted)
    try:
        with sdpa_kernel(SDPBackend.MATH) if wanted else nullcontext():
            yield
    finally:
        _TWICE.reset(token)


@cache
def gpu_kernels(device: torch.device) -> Any:
    """Triton comes with torch's CUDA builds for Linux, but needs a C compiler and Python's headers."""
    headers = Path(sysconfig.get_path("include"), "Python.h")
    usable = find_spec("triton") and (shutil.which("gcc") or shutil.which("clang")) and headers.exists()
    return (
        usable
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and import_module("seqml.networks.fast.fused")
    )

"""Computes some of a module's layers faster or more accurately on a CPU. Outputs keep torch's layout."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from seqml.devices import processor
from seqml.networks.fast.batch_norm import accurate_batch_norm
from seqml.networks.fast.convolution import Convolution
from seqml.networks.fast.cpu import is_plain_float

FEWEST_PRODUCTS = 2**22
"""A smaller linear layer gains nothing as a convolution."""


def takes_channels_last(module: nn.Module) -> bool:
    """Whether its author has put its kernels so, or it has no code that could depend on the layout."""
    kernels = [weights for weights in module.parameters() if weights.dim() == 4]
    stock = all(type(layer).__module__.startswith("torch.nn.") for layer in module.modules())
    return any(stock or _has_channels_last(kernel) for kernel in kernels)


class Rerouting(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.conv2d and not kwargs and _has_channels_last(args[0]) and is_plain_float(*args[:3]):
            return _conv2d(*args)
        if func is F.linear and not kwargs and _is_faster_convolved(*args) and is_plain_float(*args):
            return _linear(*args)
        if func is F.batch_norm and _has_channels_last(args[0]):
            return accurate_batch_norm(*args, **kwargs)
        if func is F.group_norm and _has_channels_last(args[0]):
            # It loses accuracy in that layout, as batch norm does.
            y = func(args[0].contiguous(), *args[1:], **kwargs)
            return y.contiguous(memory_format=torch.channels_last)
        return func(*args, **kwargs)


def _has_channels_last(x: Tensor) -> bool:
    return x.dim() == 4 and x.movedim(1, -1).is_contiguous() and not x.is_contiguous()


def _conv2d(x: Tensor, kernel: Tensor, bias: Tensor | None = None, *how: Any) -> Tensor:
    kernel = kernel.contiguous(memory_format=torch.channels_last)  # once, and not again for the gradients
    if kernel.shape[1:] == (x.shape[1], 3, 3) and how == ((1, 1), (1, 1), (1, 1), 1):
        return Convolution(kernel)(x, bias)
    return F.conv2d(x, kernel, bias, *how)


def _is_faster_convolved(x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> bool:
    """Whether it is large, and on a processor where torch's convolutions use wider vectors than its BLAS."""
    usual = (x.dim(), kernel.dim()) == (3, 2) and (bias is None or bias.shape == kernel.shape[:1])
    large = usual and x.numel() * len(kernel) >= FEWEST_PRODUCTS
    return large and torch.backends.cpu.get_cpu_capability() == "AVX512" and "AMD" in processor()


def _linear(x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    # A dilation changes nothing here, but keeps torch from making a matrix product of it again.
    y = F.conv2d(x.contiguous().unsqueeze(2).movedim(-1, 1), kernel[:, :, None, None], bias, dilation=2)
    return y.movedim(1, -1).squeeze(2).contiguous()

"""Says where the fast CPU paths apply."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual
from torch.autograd.graph import disable_saved_tensors_hooks

from seqml.devices import is_gpu

SMALL_CHANNELS, SMALL_SIDE = 32, 16
"""A network below both gains little in speed or accuracy, and so keeps the rounding of torch's layers."""


def fast_cpu(device: torch.device, channels: int, side: int) -> str | None:
    """Return the processor's vector instructions, unless a network is too small to take the paths.

    It has so many `channels` in its widest layer, and at most that `side` where it applies batch norm.
    """
    takes = not is_gpu(device) and (channels >= SMALL_CHANNELS or side >= SMALL_SIDE)
    return torch.backends.cpu.get_cpu_capability() if takes else None


def is_plain_float(*operands: Tensor | None) -> bool:
    """Whether these are computed on a CPU, in full single precision and under plain autograd."""
    tensors = [x for x in operands if x is not None]
    mkldnn: Any = torch.backends.mkldnn
    return (
        all(x.is_cpu and x.dtype == torch.float32 and x.layout == torch.strided for x in tensors)
        and not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu") or _has_saving_hooks())
        and all(type(x) in (Tensor, nn.Parameter) and torch.func.debug_unwrap(x) is x for x in tensors)
        and all(unpack_dual(x).tangent is None for x in tensors)
        and {mkldnn.matmul.fp32_precision, mkldnn.conv.fp32_precision} <= {"none", "ieee"}
    )


def _has_saving_hooks() -> bool:
    """Whether saved tensors have hooks, as under `torch.utils.checkpoint`, which recomputes without us."""
    with suppress(RuntimeError), disable_saved_tensors_hooks(""):
        return False
    return True

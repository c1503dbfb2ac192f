"""Runs a module's layers in the ways that are faster on a CPU, without its code seeing a difference."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from seqml.devices import fast_cpu, processor
from seqml.networks.fast.convolution import Convolution, is_plain_float

ANY_LAYOUT = {
    *("batch_norm", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "add", "mul", "dim", "size"),
    *("relu", "leaky_relu", "hardtanh", "elu", "gelu", "silu", "sigmoid", "tanh"),
}
"""Functions that give the same in any layout of memory, and make no view."""
FEWEST_PRODUCTS = 2**22
"""A smaller linear layer gains nothing as a convolution."""


class Rerouting(TorchFunctionMode):
    """A convolution puts the channels last in memory, and they stay so through the functions of `ANY_LAYOUT`.

    Before any other function gets such a tensor, that tensor becomes contiguous in place. So `view` works,
    a write through a view arrives, and dropout draws as it would have.
    """

    def __init__(self) -> None:
        super().__init__()
        self._rearranged = WeakIdKeyDictionary()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        nested = (arg if isinstance(arg, list | tuple) else [arg] for arg in (*args, *kwargs.values()))
        tensors = [x for arg in nested for x in arg if isinstance(x, Tensor)]
        ours = [x for x in tensors if x in self._rearranged]
        others = [x for x in tensors if x not in self._rearranged]
        if func is F.conv2d and not kwargs and args[0].dim() == 4 and is_plain_float(*tensors):
            if all(x.is_contiguous() for x in others):
                return self._marked(_conv2d, args, kwargs, others)
            if not ours and args[0].is_contiguous(memory_format=torch.channels_last):
                return _conv2d(*args)
        elif ours and _takes_any_layout(func) and is_plain_float(*tensors):
            return self._marked(func, args, kwargs, others)
        for x in ours:
            x.data = x.data.contiguous()
            self._rearranged.pop(x, None)
        if func is F.linear and not kwargs and _is_better_convolved(*args[:2]):
            return _linear(*args)
        return func(*args, **kwargs)

    def _marked(self, func: Any, args: Any, kwargs: Any, others: list[Tensor]) -> Any:
        """Call a function whose output would have been contiguous, as would the gradients of `others`."""
        for x in others:
            if x.grad_fn and x.dim() == 4:
                x.register_hook(lambda gradient: None if gradient is None else gradient.contiguous())
        output = func(*args, **kwargs)
        if isinstance(output, Tensor) and not any(output is x for x in others):
            self._rearranged[output] = True
        return output


def _takes_any_layout(func: Any) -> bool:
    return getattr(func, "__name__", "").rstrip("_") in ANY_LAYOUT or func == Tensor.shape.__get__  # type: ignore[attr-defined]


def _conv2d(x: Tensor, kernel: Tensor, bias: Tensor | None = None, *how: Any) -> Tensor:
    x, kernel = (each.contiguous(memory_format=torch.channels_last) for each in (x, kernel))
    if kernel.shape[1:] == (x.shape[1], 3, 3) and how == ((1, 1), (1, 1), (1, 1), 1):
        return Convolution(kernel)(x, bias)
    return F.conv2d(x, kernel, bias, *how)


def _is_better_convolved(x: Tensor, kernel: Tensor) -> bool:
    """On these processors, torch's matrix products use vectors half as wide as its convolutions do."""
    suits = fast_cpu() == "AVX512" and "AMD" in processor() and is_plain_float(x, kernel)
    return suits and (x.dim(), kernel.dim()) == (3, 2) and x.numel() * len(kernel) >= FEWEST_PRODUCTS


def _linear(x: Tensor, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    # A dilation changes nothing here, but keeps torch from making a matrix product of it again.
    y = F.conv2d(x.contiguous().unsqueeze(2).movedim(-1, 1), kernel[:, :, None, None], bias, dilation=2)
    return y.movedim(1, -1).squeeze(2).contiguous()

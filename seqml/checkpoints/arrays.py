"""A tensor or a NumPy value as its bytes, and the JSON that says how to make the very same of them again."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqml.errors import Unsavable
from seqml.networks.parameter import BackboneParameter

Array = Tensor | np.ndarray


def pack_tensor(tensor: Tensor, where: str) -> tuple[Tensor, dict[str, Any]]:
    if fault := _fault(tensor):
        raise Unsavable(f"{where} is a tensor {fault}, which cannot be checkpointed.")
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
    flat.view(tensor.shape).copy_(tensor.detach())
    return flat.view(torch.uint8), {
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": tensor.shape,
        "strides": tensor.stride(),
        "trained": tensor.requires_grad,
        "parameter": isinstance(tensor, torch.nn.Parameter),
        "of_backbone": type(tensor) is BackboneParameter,
    }


def unpack_tensor(content: Tensor, form: dict[str, Any], device: torch.device | str) -> Tensor:
    if "dtype" not in form:  # Release 0.1.0 stored the tensor itself.
        return content.to(device, copy=True).requires_grad_(form["trained"])
    dtype = getattr(torch, form["dtype"])
    tensor = torch.empty_strided(form["shape"], form["strides"], dtype=dtype, device=device)
    if tensor.numel():
        tensor.copy_(content.view(dtype).view(form["shape"]))
    kind = BackboneParameter if form.get("of_backbone") else torch.nn.Parameter
    return (kind(tensor, False) if form["parameter"] else tensor).requires_grad_(form["trained"])


def pack_numpy(value: np.ndarray | np.generic, where: str) -> tuple[Tensor, dict[str, Any]]:
    array = np.asarray(value)
    dtype, scalar = array.dtype, isinstance(value, np.generic)
    exact = type(value) is (dtype.type if scalar else np.ndarray)
    if not exact or dtype.kind not in "biufcmMSU" or np.dtype(dtype.str).type is not dtype.type:
        raise Unsavable(f"{where} is a {type(value).__name__} of {dtype}, which cannot be checkpointed.")
    if _overlaps(array):
        raise Unsavable(f"{where} is an array whose elements share memory, which cannot be checkpointed.")
    return torch.from_numpy(np.frombuffer(array.tobytes(), np.uint8).copy()), {
        "dtype": dtype.str,
        "shape": array.shape,
        "strides": array.strides,
        "scalar": scalar,
        "writeable": array.flags.writeable,
    }


def unpack_numpy(content: Tensor, form: dict[str, Any]) -> Any:
    array = np.frombuffer(content.numpy().tobytes(), form["dtype"]).reshape(form["shape"]).copy()
    if array.size and list(array.strides) != form["strides"]:
        before, length = _extent(form["shape"], form["strides"], array.itemsize)
        values, array = (
            array,
            np.ndarray(array.shape, array.dtype, bytearray(length), before, form["strides"]),
        )
        array[...] = values
    array.flags.writeable = form["writeable"]
    return array[()] if form["scalar"] else array


def span(array: Array) -> tuple[int, int]:
    """The addresses from its first byte to past its last."""
    address = array.data_ptr() if isinstance(array, Tensor) else array.ctypes.data
    before, length = _extent(array.shape, _strides(array), array.itemsize)
    return address - before, address - before + (0 if 0 in array.shape else length)


def _fault(tensor: Tensor) -> str | None:
    if type(tensor) not in (Tensor, torch.nn.Parameter, BackboneParameter):
        return f"of the subclass {type(tensor).__name__}"
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        return "that is not an ordinary dense one"
    if not tensor.is_leaf:
        return "that carries a graph (keep its detach())"
    if vars(tensor) or hooks(tensor):
        return "with attributes or hooks"
    return "that is expanded (keep its clone())" if _overlaps(tensor) else None


def hooks(tensor: Tensor) -> list[Any]:
    return [*(tensor._backward_hooks or {}).values(), *(tensor._post_accumulate_grad_hooks or {}).values()]


def _strides(array: Array) -> tuple[int, ...]:
    """In bytes."""
    return (
        tuple(step * array.itemsize for step in array.stride())
        if isinstance(array, Tensor)
        else array.strides
    )


def _extent(shape: Any, strides: Any, itemsize: int) -> tuple[int, int]:
    """How many bytes lie before its first element, and how many it spans."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return -sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + itemsize


def _overlaps(array: Array) -> bool:
    """Whether two of its elements may lie in one place."""
    covered = array.itemsize
    for stride, size in sorted(zip(map(abs, _strides(array)), array.shape, strict=True)):
        if size > 1 and stride < covered:
            return 0 not in array.shape
        covered += (size - 1) * stride
    return False

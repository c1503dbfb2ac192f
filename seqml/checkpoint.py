"""A run's state as bytes: a safetensors file, one of whose tensors is JSON that refers to the others."""

import json
from itertools import pairwise
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

TREE = "tree"


class Unsavable(TypeError):
    """Part of a state would not come back as it is."""


def dumps(state: Any, *, unshared: bool = False) -> bytes:
    """`state` is tensors, numbers, strings and None, in lists, tuples and dicts.

    Each part comes back as a copy of its own. `unshared` refuses a state in which that would cut a tie.
    """
    tensors: dict[str, Tensor] = {}
    changeable: list[tuple[Any, str]] = []

    def encode(value: Any, where: str) -> Any:
        if isinstance(value, Tensor | list | dict):
            changeable.append((value, where[1:]))
        if isinstance(value, Tensor) and value.layout == torch.strided:
            key = str(len(tensors))
            tensors[key] = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            return {"tensor": key, "trained": value.requires_grad and value.is_leaf}
        if type(value) is dict:  # a subclass, such as defaultdict, would lose its behaviour
            return {
                "dict": [[encode(key, where), encode(item, f"{where}.{key}")] for key, item in value.items()]
            }
        if type(value) in (list, tuple):
            items = [encode(item, f"{where}[{number}]") for number, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if value is None or isinstance(value, int | float | str):
            return value
        raise Unsavable(
            f"{where[1:]} is a {type(value).__name__}, which cannot be checkpointed. Keep state to tensors, "
            "numbers and strings, in lists, tuples and dicts."
        )

    tree = json.dumps(encode(state, "")).encode()
    if unshared:
        _refuse_ties(changeable)
    return safetensors.torch.save(tensors | {TREE: torch.frombuffer(bytearray(tree), dtype=torch.uint8)})


def _refuse_ties(parts: list[tuple[Any, str]]) -> None:
    spans = sorted((*_span(part), where) for part, where in parts)
    for (_, end, one), (start, _, other) in pairwise(span for span in spans if span[0] < span[1]):
        if start < end:
            raise Unsavable(
                f"{one} and {other} share their memory, which a checkpoint cannot restore. "
                "Keep a copy, or take the view where it is used."
            )


def _span(part: Any) -> tuple[int, int]:
    """The addresses from its first byte to past its last."""
    if not isinstance(part, Tensor):
        return id(part), id(part) + 1
    last = sum((size - 1) * stride for size, stride in zip(part.shape, part.stride(), strict=True))
    return part.data_ptr(), part.data_ptr() + (last + 1) * part.element_size() * bool(part.numel())


def loads(saved: bytes, device: torch.device | str) -> Any:
    tensors = safetensors.torch.load(saved)

    def decode(value: Any) -> Any:
        match value:
            case {"tensor": key, "trained": trained}:
                return tensors[key].to(device, copy=True).requires_grad_(trained)
            case {"dict": items}:
                return {decode(key): decode(item) for key, item in items}
            case {"tuple": items}:
                return tuple(map(decode, items))
            case list():
                return list(map(decode, value))
        return value

    return decode(json.loads(tensors[TREE].numpy().tobytes()))

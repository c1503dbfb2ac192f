"""A run's state as bytes: a safetensors file, one of whose tensors is JSON that refers to the others."""

import json
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

TREE = "tree"


def dumps(state: Any) -> bytes:
    """`state` is tensors, numbers, strings and None, in lists, tuples and dicts."""
    tensors: dict[str, Tensor] = {}

    def encode(value: Any, where: str) -> Any:
        if isinstance(value, Tensor):
            key = str(len(tensors))
            tensors[key] = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            return {"tensor": key, "trained": value.requires_grad and value.is_leaf}
        if isinstance(value, dict):
            return {
                "dict": [[encode(key, where), encode(item, f"{where}.{key}")] for key, item in value.items()]
            }
        if isinstance(value, list | tuple):
            items = [encode(item, f"{where}[{number}]") for number, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if value is None or isinstance(value, int | float | str):
            return value
        raise TypeError(
            f"{where[1:]} is a {type(value).__name__}, which cannot be checkpointed. Keep state to tensors, "
            "numbers and strings, in lists, tuples and dicts."
        )

    tree = json.dumps(encode(state, "")).encode()
    return safetensors.torch.save(tensors | {TREE: torch.frombuffer(bytearray(tree), dtype=torch.uint8)})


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

"""Walks through what a method or a module holds in its attributes."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from seqml.plugins.libraries import is_library

OF_EVERY_LAYER = vars(nn.Module()).keys()
"""The attributes that torch itself gives a module."""


def contents(owner: Any) -> Iterator[tuple[str, Any]]:
    """Yield by path all that an object's attributes hold, in modules, containers and users' objects."""
    for name, value in attributes_of(owner).items():
        yield from _walk(value, name, 11, frozenset([id(owner)]))


def _walk(value: Any, path: str, depth: int, above: frozenset[int]) -> Iterator[tuple[str, Any]]:
    yield path, value
    if depth and id(value) not in above and (items := _items(value)):
        above |= {id(value)}
        for key, item in items:
            yield from _walk(item, f"{path}.{key}", depth - 1, above)


def _items(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, nn.Module):
        tensors = [*value.named_parameters(recurse=False), *value.named_buffers(recurse=False)]
        return [*tensors, *value.named_children()]
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple | deque):
        return enumerate(value)
    if isinstance(value, SimpleNamespace) or is_users(type(value)):
        return attributes_of(value).items()
    return ()


_is_library = cache(is_library)


def is_users(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return bool(file) and not _is_library(file)


def attributes_of(owner: Any) -> dict[str, Any]:
    """Return an object's attributes, with those in its slots."""
    state: Any = object.__getstate__(owner)
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state or {})


def set_attributes(owner: Any, attributes: dict[str, Any]) -> None:
    """Give an object these attributes and no others."""
    for name in attributes_of(owner):
        object.__delattr__(owner, name)
    for name, value in attributes.items():
        object.__setattr__(owner, name, value)


def dense_tensors(owner: Any) -> dict[str, Tensor]:
    """Return by path the tensors among the `contents` that a safetensors file can hold."""
    return {
        path: value
        for path, value in contents(owner)
        if isinstance(value, Tensor)
        and value.layout == torch.strided
        and not (value.is_complex() or value.is_quantized or value.is_meta)
    }


def is_plain(value: Any) -> bool:
    """Whether it is a number, or a tensor that takes no gradient."""
    return type(value) in (bool, int, float) or (type(value) is Tensor and not value.requires_grad)


def unregistered(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """Yield what a module's layers hold in plain attributes, of which torch knows nothing."""
    for path, layer in module.named_modules():
        for name, value in vars(layer).items():
            if name not in OF_EVERY_LAYER:
                yield from _walk(value, f"{path}.{name}".lstrip("."), 4, frozenset())

"""Walks through what a method or a module holds in its attributes."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

OF_EVERY_LAYER = vars(nn.Module()).keys()
"""The attributes that torch itself gives a module."""


def contents(value: Any, path: str = "self", depth: int = 12) -> Iterator[tuple[str, Any]]:
    """Yield a value and all that it holds in modules, lists, tuples and dicts, each with its path."""
    yield path, value
    items: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, nn.Module):
        items = [*value.named_parameters(recurse=False), *value.named_children()]
    elif isinstance(value, dict):
        items = value.items()
    elif isinstance(value, list | tuple):
        items = enumerate(value)
    for key, item in items if depth else ():
        yield from contents(item, f"{path}.{key}", depth - 1)


def unregistered(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """Yield what a module's layers hold in plain attributes, of which torch knows nothing."""
    for path, layer in module.named_modules():
        for name, value in vars(layer).items():
            if name not in OF_EVERY_LAYER:
                yield from contents(value, f"{path}.{name}".lstrip("."), depth=4)

"""Modules, optimisers and snapshots in a checkpoint: a class's name, and the object's attributes.

No constructor runs, and a name is accepted only if it is that of such a class or of an activation function.
"""

import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

import torch
from torch import nn, optim

from seqml.learners.snapshot import Snapshot

Restorable = nn.Module | optim.Optimizer | optim.lr_scheduler.LRScheduler | Snapshot

_CONTAINERS: dict[str, Callable[[Any], Any]] = {
    "OrderedDict": OrderedDict,
    "Counter": Counter,
    "defaultdict": lambda items: defaultdict(dict, items),
    "set": set,
    "Size": torch.Size,
    "device": torch.device,
}
_CONSTANTS = {
    **{name: getattr(torch, name) for name in ("relu", "tanh", "sigmoid")},
    **{
        f"F.{name}": each
        for name, each in vars(nn.functional).items()
        if callable(each) and name[0].islower()
    },
    **{name: each for name, each in vars(torch).items() if isinstance(each, torch.dtype)},
}
_NAMES = {id(each): name for name, each in _CONSTANTS.items()}


def describe(value: Any, *, within: bool) -> tuple[dict[str, str], Any] | None:
    """How to make it again, and from what. `within` such an object, it may be one of their usual parts."""
    kind = type(value)
    if isinstance(value, Restorable):
        name = f"{kind.__module__}:{kind.__qualname__}"
        with suppress(ValueError, AttributeError, ImportError):
            if _class(name) is kind:
                return {"class": name}, value.__getstate__()
    elif kind is OrderedDict or (
        within and (kind is Counter or (kind is defaultdict and value.default_factory is dict))
    ):
        return {"container": kind.__name__}, dict(value)
    elif within and kind in (set, torch.Size, torch.device):
        return {"container": kind.__name__}, str(value) if kind is torch.device else list(value)
    elif within and id(value) in _NAMES:
        return {"constant": _NAMES[id(value)]}, None
    return None


def restore(form: dict[str, str], content: Callable[[], Any], seen: list[Any]) -> Any:
    """An object joins `seen` before its content is read, which may refer to it."""
    if "constant" in form:
        return _CONSTANTS[form["constant"]]
    if "container" in form:
        return _CONTAINERS[form["container"]](content())
    seen.append(made := object.__new__(_class(form["class"])))
    getattr(made, "__setstate__", vars(made).update)(content())
    return made


def _class(name: str) -> type[Any]:
    found = resolve_name(name) if name.partition(":")[0].partition(".")[0] in sys.modules else None
    if not (isinstance(found, type) and issubclass(found, Restorable)):
        raise ValueError(f"{name} is no module, optimiser or scheduler that this trial has imported")
    return found

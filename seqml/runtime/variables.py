"""What a user's code keeps outside its attributes: the variables of its modules, classes and layers.

A resumed trial has them as the import and `setup` left them, so a state holds those that have changed since.
"""

import gc
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from io import IOBase
from types import ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from seqml.errors import Unsavable
from seqml.networks.contents import is_users
from seqml.runtime.pickling import Pickler, tensor_hooks
from seqml.runtime.users_names import UsersNames

Place = tuple[str, str]
"""The name of an owner, and that of one of its variables."""


@dataclass(frozen=True)
class Original:
    value: Any
    fingerprint: bytes | None
    parts: list[Any]


class Variables:
    """`objects` are those beside the user's modules whose variables count, and `names` all saved by name."""

    def __init__(self, objects: Mapping[str, Any], names: Mapping[int, str], users: UsersNames) -> None:
        self._names, self._users = names, users
        self._owners: dict[str, Any] = {}
        self._originals: dict[Place, Original] = {}
        self._add(objects)
        for module in users.imported().values():
            self.add_module(module)

    def add_module(self, module: ModuleType) -> None:
        """Note a module, with its classes, as it stands now."""
        alias = self._users.aliases[module.__name__]
        self._add({f"module {alias}": module, **dict(_classes(module, alias, module.__name__, set()))})

    def _add(self, owners: Mapping[str, Any]) -> None:
        self._owners |= owners
        for owner in owners:
            for name, value in _variables(owners[owner]).items():
                self._originals[owner, name] = self._describe(value)

    def changes(self) -> tuple[dict[Place, Any], list[Place]]:
        """Return the variables that are new or have changed, and the places of those that have gone."""
        changed = {}
        for owner, holder in self._owners.items():
            for name, value in _variables(holder).items():
                if self._is_unchanged((owner, name), value):
                    continue
                if name.endswith("hooks") and isinstance(holder, Tensor | nn.Module):
                    raise Unsavable(f"The hooks of the backbone's {owner} have changed since setup().")
                changed[owner, name] = value
        gone = [(owner, name) for owner, name in self._originals if not _has(self._owners[owner], name)]
        return changed, gone

    def _is_unchanged(self, place: Place, value: Any) -> bool:
        """An equal copy of a list or a tensor is a change, since something else may hold it too."""
        original = self._originals.get(place)
        if not original or not original.fingerprint or (original.parts and value is not original.value):
            return False
        return original.fingerprint == self._describe(value).fingerprint

    def apply(self, changed: Mapping[Place, Any], gone: list[Place]) -> None:
        originals = [(place, original.value) for place, original in self._originals.items()]
        for (owner, name), value in [*originals, *changed.items()]:
            holder = self._owners[owner]
            if not isinstance(holder, type | Tensor):
                vars(holder)[name] = value
            elif name != "hooks" or isinstance(holder, type):
                setattr(holder, name, value)
        for owner, name in gone:
            delattr(self._owners[owner], name)

    def original_parts(self, changed: Mapping[Place, Any]) -> dict[str, Any]:
        """Return by name what the other variables consist of, so that references to it are kept."""
        return {
            f"{owner}.{name} {number} {type(part).__name__}": part
            for (owner, name), original in self._originals.items()
            if (owner, name) not in changed and _has(self._owners[owner], name)
            for number, part in enumerate(original.parts)
        }

    def _describe(self, value: Any) -> Original:
        pickler = _Fingerprint(self._names, {}, self._users, torch.device("cpu"))
        try:
            pickler.dump(value)
        except (Unsavable, RecursionError):
            return Original(value, None, [])
        return Original(value, pickler.file.getvalue(), pickler.parts)


def _classes(owner: ModuleType | type, path: str, module: str, seen: set[type]) -> Iterator[tuple[str, type]]:
    """Yield the classes that a module has made, with their bases, by where they are found."""
    for name, value in vars(owner).items():
        for number, kind in enumerate(value.__mro__ if isinstance(value, type) else ()):
            is_own = kind.__module__ == module or ("<locals>" in kind.__qualname__ and is_users(kind))
            if is_own and kind not in seen and not issubclass(kind, Enum | BaseModel):
                seen.add(kind)
                yield (place := f"{path}:{name}#{number}"), kind
                yield from _classes(kind, place, module, seen)


def _has(owner: Any, name: str) -> bool:
    return name in vars(owner) or (isinstance(owner, Tensor) and name in ("requires_grad", "grad", "hooks"))


def _variables(owner: Any) -> dict[str, Any]:
    apart = getattr(type(owner), "SAVED_APART", ())
    variables = {}
    for name, value in vars(owner).items():
        added_by_python = name.startswith("__") and name.endswith("__") and not inspect.isfunction(value)
        # A recurrent layer lists its parameters again.
        if not (added_by_python or name in apart or name.startswith("_flat_weight")):
            of_last_pass = isinstance(owner, nn.Module) and isinstance(value, Tensor) and not value.is_leaf
            variables[name] = value.detach().requires_grad_() if of_last_pass else value
    if isinstance(owner, Tensor):
        variables |= {"requires_grad": owner.requires_grad, "grad": owner.grad, "hooks": tensor_hooks(owner)}
    return variables


class _Fingerprint(Pickler):
    """Pickles any value, to be compared and never loaded. What cannot be saved goes by its identity."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.parts: list[Any] = []

    def persistent_id(self, value: Any) -> str | None:
        name = super().persistent_id(value)
        if name is None and self._can_be_referred_to(value):
            self.parts.append(value)
        return name

    def _can_be_referred_to(self, value: Any) -> bool:
        """No stored state gets hold of a library's function or module."""
        if callable(value):
            return isinstance(value, nn.Module) or bool(self._users.name_of(type(value)))
        atoms = str | bytes | int | float | tuple | np.generic | None
        return not isinstance(value, atoms | ModuleType)

    def reducer_override(self, value: Any) -> Any:
        try:
            return super().reducer_override(value)
        except Exception:
            if isinstance(value, Iterator) and not isinstance(value, IOBase):
                raise Unsavable("an iterator, which does not show how far it has come") from None
        if isinstance(value, Tensor | np.ndarray):
            return int, (id(value),), repr(value)
        inner = getattr(value, "fget", None) or inspect.getattr_static(value, "__wrapped__", None)
        inner = value.__func__ if isinstance(value, staticmethod | classmethod) else inner
        cached = hasattr(type(value), "cache_info") and value.__module__ in self._users.aliases
        return int, (id(value),), gc.get_referents(value) if cached else inner

"""Watches the state that a user's code keeps outside a method's attributes and a backbone's tensors.

No checkpoint holds it: a resumed trial has it as the import and `setup` left it. So a checkpoint is true only
while that state is unchanged. Pickles serve to compare it, and are never loaded.
"""

import hashlib
import inspect
import pickle
import random
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from types import FunctionType, GeneratorType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from seqml import torch_flags
from seqml.checkpoints import arrays
from seqml.errors import Unsavable
from seqml.methods.base import Method
from seqml.networks.contents import OF_EVERY_LAYER
from seqml.plugins.user_code import UserCode

Places = Iterator[tuple[str, Any]]

_GLOBAL_GENERATORS = (
    random.choice.__self__,  # type: ignore[attr-defined]
    np.random.choice.__self__,  # type: ignore[attr-defined]
    torch.default_generator,
)
"""A checkpoint holds these."""


class ModuleState:
    """Made once the run is set up. `named` is what then stood outside it, by name."""

    def __init__(self, code: UserCode, backbone: nn.Module, method: Method | None = None) -> None:
        self._code, self._backbone, self._method = code, backbone, method
        self._own = {source.name for source in code.sources}
        self._saved = {
            id(each) for each in (*_GLOBAL_GENERATORS, *backbone.modules(), *backbone.parameters())
        }
        self.named = dict(self._places())
        self._digests = {name: self._digest(value) for name, value in self.named.items()}
        code.after_import(self._imported)

    def check(self) -> None:
        now = {name: self._digest(value) for name, value in self._places()}
        for name in now | self._digests:
            if now.get(name) is None or now[name] != self._digests.get(name):
                verb = "may have" if name in now and now[name] is None else "has"
                raise Unsavable(
                    f"{name} {verb} changed since setup(), and cannot be checkpointed. "
                    "Keep state in attributes of self, or a backbone's in its buffers."
                )

    def _imported(self, module: ModuleType) -> None:
        self._digests |= {name: self._digest(value) for name, value in self._members(module, module.__name__)}

    def _places(self) -> Places:
        for module in self._code.imported():
            yield from self._members(module, module.__name__)
        yield from self._of_backbone()
        yield from self._around(self._method) if self._method else ()
        yield from ((f"torch's {name}", position) for name, position in torch_flags.positions().items())

    def _of_backbone(self) -> Places:
        forms: list[Any] = [len(arrays.hooks(each)) for each in self._backbone.parameters()]
        for path, layer in self._backbone.named_modules(prefix="backbone"):
            forms += [
                path,
                id(layer),
                *([*vars(layer)[name]] for name in OF_EVERY_LAYER if name.endswith("hooks")),
            ]
            for name, value in vars(layer).items() if type(layer).__module__ in self._own else ():
                plain = isinstance(value, int | float | torch.Tensor | torch.Size | None)
                if not (plain or name in OF_EVERY_LAYER):
                    yield f"{path}.{name}", value
        yield "a layer or hook of the backbone", forms

    def _around(self, method: Method) -> Places:
        network = method.network
        for kind in (*type(method).__mro__, *type(method.learner).__mro__):
            yield from self._members(kind, f"{kind.__module__}.{kind.__qualname__}")
            for name, slot in vars(kind).items():
                if isinstance(slot, MemberDescriptorType):
                    yield f"the slot method.{name}", getattr(method, name, None)
        yield from ((f"options.{name}", value) for name, value in method.options)
        yield from ((f"learner.options.{name}", value) for name, value in method.learner.options)
        saved = ("network", "config", "backbone", "heads", "head_stats")
        for owner, part in (("learner", method.learner), ("network", network)):
            yield from ((f"{owner}.{name}", value) for name, value in vars(part).items() if name not in saved)
        forms = [(w.shape, w.dtype, w.is_leaf, vars(w), arrays.hooks(w)) for w in network.trained()]
        yield "a shape, type or hook of the network's weights", forms

    def _members(self, owner: ModuleType | type, path: str) -> Places:
        """A module's or class's variables and functions, and those of the user's classes in it."""
        for name, value in list(vars(owner).items()):
            if isinstance(value, ModuleType) or (name.startswith("__") and not inspect.isfunction(value)):
                continue  # Python adds these as it goes.
            yield f"{path}.{name}", value
            own = isinstance(value, type) and value.__module__ in self._own and not issubclass(value, Enum)
            if own and f"{value.__module__}.{value.__qualname__}" == f"{path}.{name}":
                yield from self._members(value, f"{path}.{name}")

    def _digest(self, value: Any) -> bytes | None:
        """None if there is no telling what it holds."""
        digest = hashlib.sha256()
        with suppress(Exception):
            _Pickler(SimpleNamespace(write=digest.update), self._own, self._saved).dump(value)
            return digest.digest()
        return None


class _Pickler(pickle.Pickler):
    """Looks inside the user's functions, and takes what has no state to show by its identity."""

    def __init__(self, file: Any, own: set[str], saved: set[int]) -> None:
        super().__init__(file, protocol=4)
        self._own, self._saved = own, saved

    def persistent_id(self, value: Any) -> int | None:
        return id(value) if isinstance(value, type | ModuleType) or id(value) in self._saved else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, GeneratorType):
            raise TypeError("a generator does not show how far it has come")
        if (inside := self._inside(value)) is None:
            with suppress(Exception):
                if isinstance(reduced := value.__reduce_ex__(4), tuple):
                    return reduced
        return int, (id(value),), inside

    def _inside(self, value: Any) -> Any:
        """The state that its pickle would leave out, if it has any."""
        if isinstance(value, torch.Tensor) and value.is_leaf and value.grad is not None:
            return value.detach(), value.grad
        if isinstance(value, torch.Generator):
            return value.get_state().numpy()
        if isinstance(value, staticmethod | classmethod):
            return value.__func__
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, FunctionType) and value.__module__ in self._own:
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return value.__defaults__, value.__kwdefaults__, vars(value), cells
        if hasattr(type(value), "cache_info") and value.__module__ in self._own:
            return value.__wrapped__, value.cache_info().currsize
        return None

"""Pickles that can name nothing but a given list of objects, and the classes and functions of a user's code.

Tensors and arrays are saved by the memory that they view, so those that shared it still do afterwards.
"""

import copyreg
import ctypes
import hashlib
import io
import pickle
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from itertools import pairwise
from types import CellType, FunctionType, MethodType, NoneType
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn, optim

from seqml.errors import Unsavable
from seqml.networks.parameter import BackboneParameter
from seqml.runtime import vocabulary
from seqml.runtime.users_names import UsersNames

LARGE = 200
"""Bytes beyond this length stand apart from the pickle, so that stages can share them."""
FUNCTION_STATE = ("__name__", "__qualname__", "__defaults__", "__kwdefaults__", "__dict__")


@dataclass(frozen=True, eq=False)
class _Memory:
    """What a tensor or an array views. `owner` keeps it from being freed and used again meanwhile."""

    address: int
    size: int
    device: torch.device | str
    owner: Any
    by_name: bool = False
    """Whether the owner is saved by its name, so that a view has to come back as a view of it."""

    @classmethod
    def of(cls, owner: Tensor | np.ndarray, *, by_name: bool = False) -> Self:
        if isinstance(owner, Tensor):
            storage = owner.untyped_storage()
            return cls(storage.data_ptr(), storage.nbytes(), owner.device, owner, by_name)
        start, end = np.lib.array_utils.byte_bounds(owner)
        return cls(start, end - start, "cpu", owner, by_name)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.by_name:
            return vocabulary.memory_of, (self.owner,)
        if isinstance(self.owner, Tensor):
            content = vocabulary.memory_of(self.owner).numpy(force=True).tobytes()
        else:
            content = ctypes.string_at(self.address, self.size)
        return vocabulary.memory, (content, self.device)


class Pickler(pickle.Pickler):
    """`names` says by their ids which objects are saved by name, and `texts` which strings are."""

    def __init__(
        self, names: Mapping[int, str], texts: Mapping[str, str], users: UsersNames, device: torch.device
    ) -> None:
        self.file, self.arrays = io.BytesIO(), dict[str, bytes]()
        super().__init__(self.file, protocol=4)
        self._names, self._texts, self._users, self._device = names, texts, users, device
        self._memories: dict[tuple[bool, int, int], _Memory] = {}

    def keep_views_of(self, named: Iterable[Any]) -> None:
        """Save a view of one of these, which are saved by name, as a view."""
        for value in named:
            is_dense = type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided
            is_array = type(value) is np.ndarray and value.flags.owndata and value.flags.carray
            if is_dense or is_array:
                self._memory(_Memory.of(value, by_name=True))

    def dumps(self, value: Any) -> bytes:
        self.dump(value)
        for one, other in pairwise(sorted(self._memories)):
            if one[0] == other[0] and other[1] < one[1] + one[2]:
                raise Unsavable("an array and a tensor that share a part of their memory")
        return self.file.getvalue()

    def persistent_id(self, value: Any) -> str | None:
        kind = type(value)
        if kind is bytes and len(value) > LARGE:
            self.arrays[name := hashlib.sha256(value).hexdigest()[:32]] = value
            return name
        if kind is torch.device and value.type == self._device.type:
            return "device"
        if kind is str:
            return self._texts.get(value)
        return self._names.get(id(value)) or self._users.name_of(value)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, np.ndarray | np.generic):
            return self._array(value)
        if kind is FunctionType and value.__name__ == "__annotate__":
            return NoneType, ()  # Python 3.14 makes one for annotations. It holds its class's every variable.
        if kind is FunctionType and (maker := self._users.maker_of(value)):
            state = {name: getattr(value, name) for name in FUNCTION_STATE}
            return maker, (value.__closure__,), state, None, None, vocabulary.set_all
        if kind is CellType:
            state = {} if value == CellType() else {"cell_contents": value.cell_contents}
            return vocabulary.cell, (), state, None, None, vocabulary.set_all
        if kind is MethodType:
            return MethodType, (value.__func__, value.__self__)
        if isinstance(value, (Enum, *vocabulary.RESTORABLE)) and not self.persistent_id(kind):
            if vocabulary.imported_class(name := f"{kind.__module__}:{kind.__qualname__}", kind) is not kind:
                raise Unsavable(f"a {kind.__name__}, whose class is defined inside a function")
            if isinstance(value, Enum):
                return vocabulary.member, (name, value.value)
            return vocabulary.blank, (name,), _state_of(value)
        if isinstance(value, Enum):
            return kind, (value.value,)
        if isinstance(value, optim.Optimizer):
            return *value.__reduce_ex__(4)[:2], _state_of(value)
        if isinstance(value, type | FunctionType):
            raise Unsavable(f"{value.__module__}.{value.__qualname__}")
        reduce = copyreg.dispatch_table.get(kind)
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            raise Unsavable(reduced)
        return reduced

    def _tensor(self, value: Tensor) -> tuple[Any, ...]:
        if type(value) not in (Tensor, nn.Parameter, BackboneParameter):
            raise Unsavable(f"a tensor of the subclass {type(value).__name__}")
        if value.layout != torch.strided or value.is_nested or value.is_quantized or value.is_meta:
            raise Unsavable("a tensor that is not an ordinary dense one")
        if not value.is_leaf:
            raise Unsavable("a tensor that carries a graph (keep its detach())")
        if tensor_hooks(value):
            raise Unsavable("a tensor with hooks")
        plain = value.detach().resolve_conj().resolve_neg()
        memory = self._memory(_Memory.of(plain))
        place = plain.storage_offset(), tuple(plain.shape), plain.stride()
        form = memory, plain.dtype, place, type(value), value.requires_grad, value.grad
        return vocabulary.tensor, form, vars(value) or None, None, None, vocabulary.set_all

    def _array(self, value: np.ndarray | np.generic) -> tuple[Any, ...]:
        if value.dtype.kind not in vocabulary.NUMERIC or type(value) not in (np.ndarray, value.dtype.type):
            raise Unsavable(f"a {type(value).__name__} of {value.dtype}")
        if isinstance(value, np.generic):
            return vocabulary.scalar, (np.array(value),)
        owner = value
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        memory = self._memory(_Memory.of(owner))
        place = value.ctypes.data - memory.address if value.size else 0, value.shape, value.strides
        return vocabulary.array, (memory, value.dtype.str, place, value.flags.writeable)

    def _memory(self, memory: _Memory) -> _Memory:
        on_host = torch.device(memory.device).type == "cpu"
        return (
            self._memories.setdefault((on_host, memory.address, memory.size), memory)
            if memory.size
            else memory
        )


def _state_of(value: Any) -> Any:
    """An optimiser's own pickle lacks most attributes. Only a scheduler's wrapper of `step` is left out."""
    if not isinstance(value, optim.Optimizer):
        return value.__getstate__()
    return {
        name: part for name, part in vars(value).items() if name != "step" or not hasattr(part, "__wrapped__")
    }


def tensor_hooks(tensor: Tensor) -> tuple[Any, ...]:
    return *(tensor._backward_hooks or {}).values(), *(tensor._post_accumulate_grad_hooks or {}).values()


class Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, named: Mapping[str, Any], users: UsersNames) -> None:
        super().__init__(io.BytesIO(pickled))
        self._named, self._users = named, users

    def persistent_load(self, name: str) -> Any:
        return self._named[name] if name in self._named else self._users.find(name)

    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"it names {module}.{name}, which is not run")

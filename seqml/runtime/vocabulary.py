"""The classes and functions that a stored state may name, beside those of the trial's own code.

Unpickling calls what a pickle names, so none of them reads, writes or runs anything.
"""

import collections
import datetime
import decimal
import enum
import fractions
import functools
import io
import pathlib
import pickle
import random
import re
import sys
import types
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, optim

from seqml.data.episodes import Episodes
from seqml.learners.maml import Images
from seqml.learners.snapshot import Snapshot
from seqml.networks.norm import Norm
from seqml.networks.parameter import BackboneParameter

RESTORABLE = nn.Module, optim.Optimizer, optim.lr_scheduler.LRScheduler, torch.distributions.Distribution
"""A library's objects of these kinds get their attributes back, without a call of their constructor."""
NUMERIC = "biufcmMSU"
"""The kinds of NumPy's types that hold no pointers."""


def memory(content: bytes, device: Any) -> Tensor:
    return torch.tensor(np.frombuffer(content, np.uint8), device=device)


def memory_of(owner: Tensor | np.ndarray) -> Tensor:
    """Return the bytes of a tensor's storage or of a contiguous array, without a copy."""
    if isinstance(owner, Tensor):
        return owner.new_empty(0, dtype=torch.uint8).set_(owner.untyped_storage())
    return torch.from_numpy(owner.reshape(-1).view(np.uint8))


def tensor(
    block: Tensor, dtype: torch.dtype, place: tuple[Any, ...], kind: type, trained: bool, grad: Tensor | None
) -> Tensor:
    made = block.new_empty(0, dtype=dtype).set_(block.untyped_storage(), *place)
    made = made if kind is Tensor else kind(made, False)
    made.requires_grad_(trained).grad = grad
    return made


def array(block: Tensor, dtype: str, place: tuple[Any, ...], writeable: bool) -> np.ndarray:
    if np.dtype(dtype).kind not in NUMERIC:
        raise pickle.UnpicklingError(f"an array cannot be of the type {dtype}")
    offset, shape, strides = place
    made = np.ndarray(shape, dtype, block.numpy(), offset, strides)
    made.flags.writeable = writeable
    return made


def scalar(holder: np.ndarray) -> Any:
    return holder[()]


def imported_class(name: str, kinds: Any) -> Any:
    """Return the class `module:Name`, or None unless it is of these kinds and has been imported."""
    module, _, path = name.partition(":")
    value: Any = sys.modules.get(module)
    for part in path.split("."):
        value = vars(value).get(part) if isinstance(value, types.ModuleType | type) else None
    return value if isinstance(value, type) and issubclass(value, kinds) else None


def blank(name: str) -> Any:
    if (kind := imported_class(name, RESTORABLE)) is None:
        raise pickle.UnpicklingError(f"{name:.80} is no module or optimiser that the trial has imported")
    return object.__new__(kind)


def member(name: str, value: Any) -> Any:
    return imported_class(name, enum.Enum)(value)


def cell() -> types.CellType:
    return types.CellType()


def set_all(owner: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def _named_by(samples: list[Any]) -> list[Any]:
    """Return what the libraries' own pickles of such values name, whichever release is installed."""
    found = []

    class Collector(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if callable(value):
                found.append(value)
            return 0 if callable(value) or isinstance(value, np.ndarray | Tensor) else None

    Collector(io.BytesIO(), protocol=4).dump(samples)
    return found


def _by_name(values: list[Any]) -> dict[str, Any]:
    return {f"{value.__module__.partition('.')[0]}.{value.__name__}": value for value in values}


OF_BUILT_IN_PARTS: dict[str, Any] = {
    **_by_name([memory, tensor, array, scalar, Tensor, torch.device, Snapshot]),
    **{str(dtype): dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)},
}
"""All that the state of a trial without a user's code may name."""

OF_USERS_CODE: dict[str, Any] = {
    **_by_name([memory_of, blank, member, cell, set_all, Episodes, Images, Norm, BackboneParameter]),
    **_by_name([bool, int, float, complex, str, list, dict, set, frozenset, bytearray, range, slice]),
    **_by_name([collections.deque, collections.defaultdict, collections.OrderedDict, collections.Counter]),
    **_by_name([datetime.datetime, datetime.date, datetime.timedelta, decimal.Decimal, fractions.Fraction]),
    **_by_name([functools.partial, types.MethodType, types.NoneType, types.SimpleNamespace]),
    **_by_name([nn.Parameter, torch.Size]),
    **_by_name([np.bool_, np.uint8, np.int32, np.int64, np.float16, np.float32, np.float64]),
    **_by_name(_named_by([pathlib.Path(), re.compile(""), random.Random(0), torch.Generator()])),
    **_by_name(_named_by([np.random.default_rng(0), np.random.RandomState(0)])),
    **{f"torch.{name}": getattr(torch, name) for name in ("relu", "tanh", "sigmoid")},
    **{
        f"torch.nn.functional.{name}": function
        for name, function in vars(nn.functional).items()
        if name[0].islower()
        and getattr(function, "__module__", None) in ("torch", "torch.nn.functional", "torch._C._nn")
    },
    "Python's generator": random.choice.__self__,  # type: ignore[attr-defined]
    "NumPy's generator": np.random.choice.__self__,  # type: ignore[attr-defined]
    "torch's generator": torch.default_generator,
}

"""A run's state as bytes: a safetensors file, one of whose tensors is JSON that refers to the others."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from seqml.checkpoints import arrays, objects
from seqml.errors import Unsavable
from seqml.learners.base import Learner

TREE = "tree"
DEEPEST = 64
CHANGEABLE = Tensor | np.ndarray | list | dict


def dumps(
    state: Any,
    *,
    unshared: bool = False,
    device: torch.device | str = "cpu",
    named: Mapping[str, Any] | None = None,
    modules: Sequence[str] = (),
) -> bytes:
    """`state` is tensors, NumPy values, numbers, strings and None, in lists, tuples and dicts.

    It may also hold the objects that `objects.py` allows. A tensor or object that occurs twice comes back as
    one, and any other part as a copy of its own. `unshared` refuses a state in which that would cut a tie. A
    part that is one of `named` is saved by its name, and comes back as what has that name then, as does the
    text of an absolute path among them, which differs between workers. Unless `device`, the trial's, is the
    host, a tensor on the host comes back there. `modules` are saved by their places in that list, so that
    their files may be renamed.
    """
    try:
        encoder = _Encoder(torch.device(device), named or {}, modules)
        tree = bytearray(json.dumps(encoder.encode(state, "", 0)).encode())
        if unshared:
            _refuse_ties(encoder.changeable)
        return safetensors.torch.save(encoder.tensors | {TREE: torch.frombuffer(tree, dtype=torch.uint8)})
    except Unsavable:
        raise
    except Exception as error:
        raise Unsavable(f"Its state cannot be checkpointed: {type(error).__name__}: {error}") from error


class _Encoder:
    def __init__(self, device: torch.device, named: Mapping[str, Any], modules: Sequence[str]) -> None:
        self._device, self._modules = device, modules
        self._names = {
            id(value): self._unspelt(name)
            for name, value in named.items()
            if isinstance(value, CHANGEABLE | objects.Restorable | Learner)
        }
        self._paths = {
            str(value): self._unspelt(name)
            for name, value in named.items()
            if isinstance(value, Path) and value.is_absolute()
        }
        self.tensors: dict[str, Tensor] = {}
        self.changeable: list[tuple[Any, str]] = []
        self._seen: dict[int, tuple[int, Any]] = {}
        self._objects = 0
        """How many objects the value at hand lies within."""

    def encode(self, value: Any, path: str, depth: int) -> Any:
        if type(value) is str and value in self._paths:
            return {"path": self._paths[value]}
        # Types must be exact: a subclass, such as a defaultdict or an IntEnum, would lose its behaviour.
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self._names:
            return {"named": self._names[id(value)]}
        where = path.removeprefix(".")
        if depth > DEEPEST:
            raise Unsavable(f"{where:.60} holds itself, or is nested too deeply to be checkpointed.")
        if id(value) in self._seen:
            return {"again": self._seen[id(value)][0]}
        if isinstance(value, Tensor | objects.Restorable):
            self._seen[id(value)] = len(self._seen), value
        if isinstance(value, CHANGEABLE):
            self.changeable.append((value, where))

        def inner(item: Any, step: str) -> Any:
            return self.encode(item, path + step, depth + 1)

        if isinstance(value, Tensor):
            packed = self._keep("tensor", *arrays.pack_tensor(value, where))
            host = value.is_cpu and self._device.type != "cpu"
            return packed | {"host": host, "grad": inner(value.grad, ".grad")}
        if isinstance(value, np.ndarray | np.generic):
            return self._keep("numpy", *arrays.pack_numpy(value, where))
        if type(value) is dict:
            return {"dict": [[inner(key, "'s key"), inner(item, f".{key}")] for key, item in value.items()]}
        if type(value) in (list, tuple):
            items = [inner(item, f"[{number}]") for number, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if described := objects.describe(value, within=self._objects > 0):
            form, content = described
            self._objects += 1
            encoded = {
                "object": {k: self._unspelt(v) for k, v in form.items()},
                "content": inner(content, ""),
            }
            self._objects -= 1
            return encoded
        raise Unsavable(
            f"{where} is a {type(value).__name__}, which cannot be checkpointed. Keep state to tensors, "
            "arrays, modules, optimisers, numbers and strings, in lists, tuples and dicts."
        )

    def _unspelt(self, name: str) -> str:
        for number, module in enumerate(self._modules):
            if name.startswith((f"{module}.", f"{module}:")):
                return f"<{number}>{name.removeprefix(module)}"
        return name

    def _keep(self, kind: str, content: Tensor, form: dict[str, Any]) -> dict[str, Any]:
        key = str(len(self.tensors))
        self.tensors[key] = content
        return {kind: key, **form}


def _refuse_ties(parts: list[tuple[Any, str]]) -> None:
    def span(part: Any) -> tuple[int, int]:
        return arrays.span(part) if isinstance(part, arrays.Array) else (id(part), id(part) + 1)

    spans = sorted((*span(part), where) for part, where in parts)
    for (_, end, one), (start, _, other) in pairwise(span for span in spans if span[0] < span[1]):
        if start < end:
            raise Unsavable(
                f"{one} and {other} share their memory, which a checkpoint cannot restore. "
                "Keep a copy, or take the view where it is used."
            )


def loads(
    saved: bytes,
    device: torch.device | str,
    named: Mapping[str, Any] | None = None,
    modules: Sequence[str] = (),
) -> Any:
    """`modules` are today's names of those that `dumps` was given."""
    tensors = safetensors.torch.load(saved)

    def spelt(name: str) -> str:
        return re.sub(r"^<(\d+)>", lambda number: modules[int(number[1])], name)

    seen: list[Any] = []

    def decode(value: Any) -> Any:
        match value:
            case {"tensor": key}:
                tensor = arrays.unpack_tensor(tensors[key], value, "cpu" if value.get("host") else device)
                seen.append(tensor)
                tensor.grad = decode(value.get("grad"))
                return tensor
            case {"numpy": key}:
                return arrays.unpack_numpy(tensors[key], value)
            case {"again": number}:
                return seen[number]
            case {"object": form, "content": content}:
                return objects.restore({k: spelt(v) for k, v in form.items()}, lambda: decode(content), seen)
            case {"named": name}:
                return (named or {})[spelt(name)]
            case {"path": name}:
                return str((named or {})[spelt(name)])
            case {"dict": items}:
                return {decode(key): decode(item) for key, item in items}
            case {"tuple": items}:
                return tuple(map(decode, items))
            case list():
                return list(map(decode, value))
        return value

    return decode(json.loads(tensors[TREE].numpy().tobytes()))

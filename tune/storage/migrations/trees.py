"""Reads a state of release 0.1.0: a safetensors file, whose tensor `tree` is JSON that refers to the others.

No constructor runs, and only modules, optimisers, schedulers and snapshots are made. This module loads torch.
"""

import json
import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from seqml.learners.snapshot import Snapshot
from seqml.runtime.vocabulary import blank

CONTAINERS: dict[str, Callable[[Any], Any]] = {
    "OrderedDict": OrderedDict,
    "Counter": Counter,
    "defaultdict": lambda items: defaultdict(dict, items),
    "set": set,
    "Size": torch.Size,
    "device": torch.device,
}


def read_tree(
    saved: bytes, device: torch.device, find: Callable[[str], Any], modules: Sequence[str]
) -> tuple[dict[str, Any], list[Snapshot]]:
    """Return the state, and its snapshots as they were then.

    `find` gives the trial's object of a name, and `modules` are those of the user's that the settings name.
    """
    tensors, seen = safetensors.torch.load(saved), list[Any]()

    def decode(value: Any) -> Any:
        match value:
            case {"tensor": key}:
                seen.append(tensor := _tensor(tensors[key], value, "cpu" if value.get("host") else device))
                tensor.grad = decode(value.get("grad"))
                return tensor
            case {"numpy": key}:
                return _array(tensors[key], value)
            case {"again": number}:
                return seen[number]
            case {"object": {"class": name}, "content": content}:
                seen.append(made := _blank(name, modules))
                getattr(made, "__setstate__", vars(made).update)(decode(content))
                return made
            case {"object": {"container": name}, "content": content}:
                return CONTAINERS[name](decode(content))
            case {"named": name}:
                return find(name)
            case {"path": name}:
                return str(find(name))
            case {"dict": items}:
                return {decode(key): decode(item) for key, item in items}
            case {"tuple": items}:
                return tuple(map(decode, items))
            case list():
                return list(map(decode, value))
            case dict():
                raise ValueError(f"it holds {value!r:.80}")
        return value

    state = decode(json.loads(tensors["tree"].numpy().tobytes()))
    return state, [made for made in seen if isinstance(made, Snapshot)]


def _blank(name: str, modules: Sequence[str]) -> Any:
    if name == "seqml.learners.snapshot:Snapshot":
        return object.__new__(Snapshot)
    name = re.sub(r"^<(\d+)>", lambda number: modules[int(number[1])], name)
    return blank(re.sub(r"^seqml\.backbones\b", "seqml.networks.backbones", name))


def _tensor(content: Tensor, form: dict[str, Any], device: torch.device | str) -> Tensor:
    if "dtype" not in form:  # The first release stored the tensor itself, and not its bytes.
        return content.to(device, copy=True).requires_grad_(form["trained"])
    dtype = getattr(torch, form["dtype"])
    tensor = torch.empty_strided(form["shape"], form["strides"], dtype=dtype, device=device)
    if tensor.numel():
        tensor.copy_(content.view(dtype).view(form["shape"]))
    tensor = torch.nn.Parameter(tensor, False) if form["parameter"] else tensor
    return tensor.requires_grad_(form["trained"])


def _array(content: Tensor, form: dict[str, Any]) -> Any:
    array = np.frombuffer(content.numpy().tobytes(), form["dtype"]).reshape(form["shape"]).copy()
    if array.size and list(array.strides) != form["strides"]:  # The order in memory decides how sums round.
        raise ValueError("it holds an array that is not contiguous")
    array.flags.writeable = form["writeable"]
    return array[()] if form["scalar"] else array

"""Python's, NumPy's and torch's global generators. Only modules and users' code draw from them."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from seqml.rng import generator


def seed_all(seed: int, device: torch.device) -> None:
    python, numpy, own = generator("global", seed).integers(2**32, size=3).tolist()
    random.seed(python)
    np.random.seed(numpy)
    for each in _of_torch(device).values():
        each.manual_seed(own)


def state(device: torch.device) -> dict[str, Any]:
    own = {name: each.get_state().numpy() for name, each in _of_torch(device).items()}
    return {"python": random.getstate(), "numpy": np.random.get_state(legacy=False), **own}


def load(saved: dict[str, Any], device: torch.device) -> None:
    random.setstate(saved["python"])
    np.random.set_state(saved["numpy"])
    for name, each in _of_torch(device).items():
        if name in saved:  # The trial may have come from a CPU.
            each.set_state(torch.from_numpy(saved[name]))


@contextmanager
def kept(device: torch.device) -> Iterator[None]:
    """Afterwards, they are where they were before."""
    before = state(device)
    try:
        yield
    finally:
        load(before, device)


def _of_torch(device: torch.device) -> dict[str, torch.Generator]:
    if device.type != "cuda":
        return {"cpu": torch.default_generator}
    torch.cuda.init()
    number = torch.cuda.current_device() if device.index is None else device.index
    return {"cpu": torch.default_generator, "cuda": torch.cuda.default_generators[number]}

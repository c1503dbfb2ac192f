"""A frozen backbone's features of a whole split, which all trials on a machine share through the cache."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from seqml.cache_folder import cache_folder, replacing


def features_path(identity: str, items: np.ndarray, rotate: bool) -> Path:
    digest = hashlib.sha256(f"{identity} {items.shape} {items.dtype} {rotate}".encode())
    digest.update(np.ascontiguousarray(items).data)
    return cache_folder() / "features" / f"{digest.hexdigest()[:32]}.npy"


def stored_features(path: Path, embed: Callable[[], Tensor], alive: Callable[[], None]) -> Tensor:
    """Return the file's table. The first trial that needs it calls `embed`, and others wait for that."""
    with suppress(OSError, ValueError, EOFError):
        return _mapped(path)
    with replacing(path, alive) as partial:
        with suppress(OSError, ValueError, EOFError):
            return _mapped(path)
        with partial.open("wb") as file:
            np.save(file, embed().numpy())
        partial.replace(path)
    return _mapped(path)


def _mapped(path: Path) -> Tensor:
    return torch.from_numpy(np.load(path, mmap_mode="c"))

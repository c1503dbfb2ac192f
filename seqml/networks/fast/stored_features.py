"""A frozen backbone's features of a whole split, which all trials on a machine share through the cache."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from seqml import torch_flags
from seqml.cache_folder import cache_folder, replacing
from seqml.networks.contents import unregistered
from seqml.networks.module import ModuleTrunk
from seqml.networks.norm import Norm
from seqml.plugins.libraries import installed_versions


@torch.no_grad()
def features_path(backbone: ModuleTrunk, items: np.ndarray, rotate: bool) -> Path:
    """Hash all that decides them, as it is now. One small pass shows hooks, and this machine's rounding."""
    output = backbone.features(backbone.probe.clone(), Norm.RUNNING)
    libraries = installed_versions(["torch", "transformers"])
    setup = output.device.type, backbone.fast_cpu, libraries, torch_flags.positions()
    digest = hashlib.sha256(f"{backbone.description} {setup} {items.shape} {items.dtype} {rotate}".encode())
    digest.update(np.ascontiguousarray(items).data)
    for x in (output, *backbone.frozen_weights().values(), *dict(unregistered(backbone.module)).values()):
        if isinstance(x, Tensor) and x.layout == torch.strided and not x.is_quantized:
            digest.update(x.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
        elif isinstance(x, np.ndarray):
            digest.update(x.tobytes())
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

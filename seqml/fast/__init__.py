"""How the networks' layers and a method's steps are made fast. Nothing here changes the mathematics."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

HOSTS = {"cpu"}
"""Without a member, a CPU takes a GPU's paths, which is how they are tested where there is no GPU."""


def is_gpu(device: torch.device) -> bool:
    return device.type not in HOSTS


def fast_gpu() -> bool:
    """Whether a GPU runs sequences in one pass, steps as CUDA graphs, and layers as fused kernels."""
    return os.environ.get("SEQML_FAST_GPU") == "1"

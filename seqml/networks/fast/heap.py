"""Keeps a CPU step's tensors from being handed back to the system, and faulted in again, at every pass."""

import torch

LARGEST_KEPT_BLOCK = 31 * 2**20


def keep_freed_memory() -> None:
    """glibc reuses blocks up to the size of the largest one freed so far, if that was under 32 MiB."""
    torch.empty(LARGEST_KEPT_BLOCK, dtype=torch.uint8, device="cpu")

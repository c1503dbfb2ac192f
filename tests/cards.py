"""Stand-ins for cards that torch cannot use, or that are full. The errors are worded as torch's are."""

import warnings

import torch

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12080)."
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"
CAPABILITY = "Found GPU0 Tesla V100-SXM2-32GB which is of compute capability (CC) 7.0."
FULL = "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 31.73 GiB"


def old_driver():
    raise RuntimeError(OLD_DRIVER)


def v100():
    warnings.warn(CAPABILITY, stacklevel=2)
    raise torch.AcceleratorError(f"{NO_KERNEL}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")


def occupied():
    raise torch.AcceleratorError("CUDA error: out of memory")


def install(card, patch=setattr):
    """Torch counts one card, and calls `card` when it starts CUDA for a tensor."""
    patch(torch.cuda, "device_count", lambda: 1)
    patch(torch.cuda, "_lazy_init", card)

"""Keeps a CPU step's tensors from being handed back to the system, and faulted in again, at every pass."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

TRIM_THRESHOLD, TOP_PAD, MMAP_THRESHOLD, MMAP_MAX = -1, -2, -3, -4
KEEPING = {TRIM_THRESHOLD: -1, TOP_PAD: 2**26, MMAP_MAX: 0}
USUAL = {TRIM_THRESHOLD: 2**26, TOP_PAD: 2**17, MMAP_THRESHOLD: 2**25, MMAP_MAX: 2**16}
"""Where glibc's own settings end up in a program that frees large blocks. It cannot be asked for them."""


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Keep freed memory in the process, and give it back afterwards."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for setting in KEEPING.items():
        libc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in USUAL.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)

"""Reads a file of any size without taking that much memory."""

import mmap
import os
from pathlib import Path

LARGE = 2**24


def read_mapped(path: Path) -> memoryview:
    """Return a file's content. A small one is copied, since a map keeps its file open."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size < LARGE:
            return memoryview(file.read())
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

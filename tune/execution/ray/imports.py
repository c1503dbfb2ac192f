"""Shortens the start of our own processes, most of which goes into imports."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_gc() -> Iterator[None]:
    """What is made here is never searched for garbage, which takes a quarter of torch's and Ray's import."""
    outermost = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if outermost:
            gc.enable()

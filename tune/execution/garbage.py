"""Decides when our own programs search for garbage, which is slow among the objects of torch and pandas."""

import atexit
import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache


@cache
def collect_less() -> None:
    """Collect old objects seldom, and not at exit: that takes a fifth of a short command's time.

    Young objects are searched as often as ever, so cycles that hold tensors do not pile up.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 300)
    atexit.register(gc.freeze)


def release_memory() -> None:
    """Give back what is no longer used, such as the model that the plan has tried, which glibc would keep."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


@contextmanager
def without_gc() -> Iterator[None]:
    """Never search what is made here for garbage, which takes a quarter of torch's and Ray's import."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

"""`torch`, imported on first use.

A method's options stand in its file, and planning a sweep reads them. Importing torch takes seconds, so the
modules that planning loads take it from here.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["torch"]

if TYPE_CHECKING:
    import torch
else:

    class _Torch:
        def __getattr__(self, name: str) -> Any:
            return getattr(import_module("torch"), name)

    torch = _Torch()

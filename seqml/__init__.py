"""One trial of meta-learning without forgetting: settings in, result out. Sweeps are in `tune`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from seqml.errors import InputError

if TYPE_CHECKING:
    from seqml.api import train
    from seqml.methods.base import Method, MethodOptions
    from seqml.methods.memory import MemoryOptions

__version__ = "0.1.0"
__all__ = ["InputError", "MemoryOptions", "Method", "MethodOptions", "train"]

_HOMES = {
    "train": "seqml.api",
    "Method": "seqml.methods.base",
    "MethodOptions": "seqml.methods.base",
    "MemoryOptions": "seqml.methods.memory",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'seqml' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

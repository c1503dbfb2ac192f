"""One trial of meta-learning without forgetting: settings in, result out. Sweeps are in `tune`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from seqml.errors import InputError

if TYPE_CHECKING:
    from seqml.api import train

__version__ = "0.1.0"
__all__ = ["InputError", "train"]

_HOMES = {"train": "seqml.api"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'seqml' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

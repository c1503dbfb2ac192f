"""One trial of meta-learning without forgetting: settings in, result out. Sweeps are in `tune`."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from seqml.errors import InputError

if TYPE_CHECKING:
    from seqml.config.fields import Options as InnerOptions
    from seqml.config.fields import Options as LearnerOptions
    from seqml.inner.base import InnerLearner
    from seqml.learners.base import Learner
    from seqml.methods.base import Method, MethodOptions
    from seqml.methods.memory import MemoryOptions
    from seqml.protocols.base import Protocol, ProtocolOptions
    from seqml.runtime.api import train

__version__ = "0.2.0"
__all__ = [
    "InnerLearner",
    "InnerOptions",
    "InputError",
    "Learner",
    "LearnerOptions",
    "MemoryOptions",
    "Method",
    "MethodOptions",
    "Protocol",
    "ProtocolOptions",
    "train",
]

_HOMES = {
    "train": "runtime.api:train",
    "Protocol": "protocols.base:Protocol",
    "ProtocolOptions": "protocols.base:ProtocolOptions",
    "InnerLearner": "inner.base:InnerLearner",
    "InnerOptions": "config.fields:Options",
    "Learner": "learners.base:Learner",
    "LearnerOptions": "config.fields:Options",
    "Method": "methods.base:Method",
    "MethodOptions": "methods.base:MethodOptions",
    "MemoryOptions": "methods.memory:MemoryOptions",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'seqml' has no attribute {name!r}")
    return resolve_name(f"seqml.{_HOMES[name]}")

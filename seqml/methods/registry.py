"""Finds a method's class by its name."""

from importlib import import_module

from seqml.errors import InputError
from seqml.fields import suggestion
from seqml.methods.base import Method

BUILT_IN = {
    "sequential": "sequential:Sequential",
    "block-lr": "block_lr:BlockLR",
}


def method_class(name: str) -> type[Method]:
    if name not in BUILT_IN:
        raise InputError(
            f"method: unknown method {name!r}.{suggestion(name, BUILT_IN)} There are {', '.join(BUILT_IN)}."
        )
    module, attribute = BUILT_IN[name].split(":")
    return getattr(import_module(f"seqml.methods.{module}"), attribute)

"""Finds a method's class by its name: one of ours, or a user's `module:Class`."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path

from seqml.errors import InputError
from seqml.fields import suggestion
from seqml.methods.base import Method, MethodOptions
from seqml.user_code import UserCode, snapshot

BUILT_IN = {
    "sequential": "sequential:Sequential",
    "joint": "joint:Joint",
    "fixfirst": "fixfirst:FixFirst",
    "ewc": "ewc:EWC",
    "hat": "hat:HAT",
    "ucb": "ucb:UCB",
    "agem": "agem:AGEM",
    "er": "er:ER",
    "mer": "mer:MER",
    "block-lr": "block_lr:BlockLR",
    "frozen-trunk": "frozen_trunk:FrozenTrunk",
    "constant-rate": "constant_rate:ConstantRate",
}


def find_method(name: str, folder: Path | None = None) -> tuple[str, UserCode | None]:
    """The method's name in its standard spelling and, for a user's, its code as it stands now."""
    if name in BUILT_IN:
        return name, None
    module, colon, attribute = (part.strip() for part in name.partition(":"))
    module = module.removeprefix("./").removesuffix(".py").replace("/", ".")
    if not colon:
        raise InputError(
            f"method: unknown method {name!r}.{suggestion(name, BUILT_IN)} There are {', '.join(BUILT_IN)}, "
            "and your own, as module:Class."
        )
    if module == "__main__":
        raise InputError(f"method: {attribute} needs a file of its own, which the workers can import")
    if not all(part.isidentifier() for part in (*module.split("."), attribute)):
        raise InputError(f"method: {name!r} should be module:Class, as in my_module:MyMethod")
    return f"{module}:{attribute}", snapshot(module, folder)


@contextmanager
def used_once(code: UserCode) -> Iterator[None]:
    """Makes the code importable for one trial. Whatever needs it afterwards imports it afresh."""
    try:
        with code.importable():
            yield
    finally:
        code.forget()
        method_class.cache_clear()


@cache
def method_class(name: str, code: UserCode | None = None) -> type[Method]:
    if code is None:
        module, attribute = BUILT_IN[name].split(":")
        return getattr(import_module(f"seqml.methods.{module}"), attribute)
    module, attribute = name.split(":")
    try:
        with code.importable():
            members = vars(import_module(module))
    except (Exception, SystemExit) as error:
        files = {source.file for source in code.sources}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
        where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else module
        raise InputError(f"method: importing failed in {where}: {type(error).__name__}: {error}") from None
    methods = {key: m for key, m in members.items() if isinstance(m, type) and issubclass(m, Method)}
    if attribute not in methods:
        others = [key for key, method in methods.items() if method is not Method and attribute not in members]
        hint = suggestion(attribute, others)
        raise InputError(f"method: {module} has no subclass of seqml.Method named {attribute}.{hint}")
    options = methods[attribute].Options
    if not (isinstance(options, type) and issubclass(options, MethodOptions)):
        raise InputError(f"method: {attribute}.Options should be a subclass of seqml.MethodOptions")
    if "name" in options.model_fields:
        raise InputError(f"method: {attribute} cannot have an option `name`, which names the method itself")
    return methods[attribute]

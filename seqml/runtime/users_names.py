"""Names for a user's modules, classes and functions, which outlast a new file name or comment."""

import importlib
import pickle
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from seqml.plugins.named import Plugins
from seqml.plugins.user_code import Source


@dataclass(frozen=True)
class FunctionMaker:
    """Makes a function from code that stands in the user's file."""

    name: str
    module: ModuleType
    code: CodeType

    def __call__(self, closure: tuple[CellType, ...] | None) -> FunctionType:
        return FunctionType(self.code, vars(self.module), closure=closure)


class UsersNames:
    """A module that the settings name goes by its place among those. Imports fix the others' names."""

    def __init__(self, plugins: Plugins) -> None:
        named = [module for program in plugins.programs.values() for module in program.modules]
        sources = plugins.code.sources if plugins.code else ()
        self._sources = {source.name: source for source in sources}
        self.aliases = {name: str(named.index(name)) if name in named else name for name in self._sources}
        self._modules = {alias: name for name, alias in self.aliases.items()}

    def imported(self) -> dict[str, ModuleType]:
        return {alias: sys.modules[name] for name, alias in self.aliases.items() if name in sys.modules}

    def module(self, alias: str) -> ModuleType:
        return importlib.import_module(self._modules[alias])

    def name_of(self, value: Any) -> str | None:
        """Return the name of one of the user's classes or of a `FunctionMaker`."""
        if isinstance(value, FunctionMaker):
            return value.name
        alias = self.aliases.get(value.__module__) if isinstance(value, type) else None
        if alias and self._class(alias, path := value.__qualname__) is value:
            return f"{alias}:{path}"
        return None

    def maker_of(self, function: FunctionType) -> FunctionMaker | None:
        if (alias := self.aliases.get(function.__globals__.get("__name__", ""))) is None:
            return None
        for name, code in _functions(self._sources[self._modules[alias]]).items():
            if code == function.__code__:
                return FunctionMaker(f"{alias}:{name}", self.module(alias), code)
        return None

    def find(self, name: str) -> type | FunctionMaker:
        alias, _, path = name.partition(":")
        if alias in self._modules:
            if code := _functions(self._sources[self._modules[alias]]).get(path):
                return FunctionMaker(name, self.module(alias), code)
            if kind := self._class(alias, path):
                return kind
        raise pickle.UnpicklingError(f"it names {name:.80}, which this trial does not have")

    def _class(self, alias: str, path: str) -> type | None:
        """Return the class that the module itself defines there, and none that it imports."""
        value: Any = self.module(alias)
        for name in path.split("."):
            value = getattr(value, name, None)
        if isinstance(value, type) and (value.__module__, value.__qualname__) == (self._modules[alias], path):
            return value
        return None


@cache
def _functions(source: Source) -> dict[str, CodeType]:
    """Return the code within a module by name. Lambdas share theirs, so each has a number too."""
    functions: dict[str, CodeType] = {}
    for code in _within(compile(source.text, source.file, "exec", dont_inherit=True)):
        number = 0
        while f"{code.co_qualname}#{number}" in functions:
            number += 1
        functions[f"{code.co_qualname}#{number}"] = code
    return functions


def _within(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _within(constant)

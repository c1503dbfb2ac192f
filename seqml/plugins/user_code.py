"""A user's code as a snapshot of its source and of all its imports but libraries.

The snapshot is what a trial's id hashes, what travels to the workers, and what runs. So the three agree
even if the files are edited while a sweep is running, or between two sweeps in one Python process.
"""

import ast
import hashlib
import json
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from weakref import WeakKeyDictionary

import psutil

from seqml.deferred import torch
from seqml.errors import InputError
from seqml.plugins.libraries import is_library


@dataclass(frozen=True)
class Source:
    name: str
    text: str
    file: str
    package: bool
    folders: tuple[str, ...] = field(default=(), compare=False)
    """Those of a namespace package, which has no file."""

    @property
    def relative_path(self) -> str:
        return self.name.replace(".", "/") + ("/__init__.py" if self.package else ".py")

    def parse(self) -> ast.Module:
        with warnings.catch_warnings(action="ignore"):  # Running it gives them, if it ever runs.
            return ast.parse(self.text, self.file)


IMPORTED_FROM: WeakKeyDictionary[ModuleType, Source] = WeakKeyDictionary()
"""The text that each module ran, for those that seqml has imported."""


@dataclass(frozen=True)
class Program:
    """What a part's code does, whatever its comments, its layout and the names of its own `modules`."""

    text: str
    modules: tuple[str, ...]


@dataclass(frozen=True)
class UserCode:
    sources: tuple[Source, ...]
    checksums: tuple[str, ...] = ()
    """Of the files that cannot be sent, and run where they lie: compiled ones, and those run by path."""
    libraries: tuple[tuple[str, str], ...] = ()
    """The distributions that it imports, with the versions that the plan found."""
    once: frozenset[str] = frozenset()
    """The modules from elsewhere, which a process imports once. The others are imported for each trial."""

    @cached_property
    def digest(self) -> str:
        texts = {source.name: source.text for source in self.sources}
        if self.checksums:
            texts[""] = " ".join(self.checksums)
        return hashlib.sha256(json.dumps(texts, sort_keys=True).encode()).hexdigest()[:16]

    def program(self, modules: Sequence[str]) -> Program:
        """`modules` are those that the settings name. The names of the others stand in import statements."""
        return _program(self, tuple(modules))

    @staticmethod
    def joined(parts: "Iterable[UserCode]") -> "UserCode | None":
        """Unite the parts of a trial, with their imports, so that no module is imported twice."""
        parts = list(parts)
        if len(parts) < 2:
            return parts[0] if parts else None
        sources: dict[str, Source] = {}
        for source in (source for part in parts for source in part.sources):
            if (other := sources.setdefault(source.name, source)) != source:
                raise InputError(
                    f"{other.file} and {source.file} are both the module {source.name}. Rename one."
                )
        checksums = tuple(sorted({checksum for part in parts for checksum in part.checksums}))
        libraries = tuple(sorted({library for part in parts for library in part.libraries}))
        ordered = tuple(sources[name] for name in sorted(sources))
        once = frozenset(name for part in parts for name in part.once)
        # A module that lies beside one part is imported afresh, and so is whatever may have imported it.
        if any(
            source.name in once and source.name not in part.once for part in parts for source in part.sources
        ):
            once = frozenset()
        whole = UserCode(ordered, checksums, libraries, once)
        for part in parts:
            whole.take_over(part.importer)
        return whole

    @property
    def importer(self) -> "Importer":
        return _importer(self)

    def importable(self) -> AbstractContextManager[None]:
        """Within this, its module names mean the snapshot. Afterwards, only those of `once` still do."""
        return self.importer.active()

    def take_over(self, other: "Importer") -> None:
        """Take the modules that an importer of some of its sources has run, unless it has one of them."""
        importer = self.importer
        if other.modules and importer.modules.keys().isdisjoint(other.modules):
            importer.modules, importer.path = importer.modules | other.modules, importer.path + other.path
            importer.used |= other.used
            other.modules, other.path = {}, []

    def after_import(self, listener: Callable[[ModuleType], None]) -> None:
        """Tell `listener` of each further module as soon as it has run, until `forget`."""
        self.importer.listeners.append(listener)

    def forget(self) -> None:
        """Drop its imported modules, with whatever they have come to hold."""
        importer = self.importer
        importer.modules, importer.listeners, importer.path, importer.used = {}, [], [], False


def origin(module: object) -> str:
    """Return the file that a module was imported from, or "". A lazy module stays unloaded."""
    spec = (
        object.__getattribute__(module, "__dict__").get("__spec__")
        if issubclass(type(module), ModuleType)
        else None
    )
    return (spec.origin or "") if isinstance(spec, ModuleSpec) and spec.has_location else ""


def has_run(module: ModuleType, source: Source) -> bool:
    """Whether the module is an import of this very text."""
    if not source.file or origin(module) != source.file:
        return origin(module) == source.file
    if known := IMPORTED_FROM.get(module):
        return known == source
    file = Path(source.file)
    return (
        file.is_file()
        and file.stat().st_ctime < psutil.Process().create_time()
        and decode_source(file.read_bytes()) == source.text
    )


def installed_spec(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """Find a module as Python would without any snapshot, and without importing its package."""
    for finder in sys.meta_path:
        if isinstance(finder, SnapshotFinder) or not hasattr(finder, "find_spec"):
            continue
        try:
            spec = finder.find_spec(name, path)
        except (KeyError, AttributeError):  # A namespace package asks for its imported parent.
            spec = PathFinder.find_spec(name.rpartition(".")[2], path)
        if spec and spec.origin is None:
            folders, spec = list(spec.submodule_search_locations or ()), ModuleSpec(name, None)
            spec.submodule_search_locations = folders
        if spec:
            return spec
    return None


@cache
def _program(code: UserCode, modules: tuple[str, ...]) -> Program:
    logic = {source.name: _logic(source) for source in code.sources}
    others = [f"# {name}\n{text}" for name, text in logic.items() if name not in modules]
    others += [f"# {checksum}" for checksum in code.checksums]
    others += [f"# {name}=={version}" for name, version in code.libraries]
    return Program("\n#\n".join([*(logic[name] for name in modules), *others]), modules)


@cache
def _logic(source: Source) -> str:
    tree = source.parse()
    for node in ast.walk(tree):
        scope = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if scope and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return ast.unparse(tree)


class SnapshotFinder(MetaPathFinder):
    """Stands before Python's own finders, and is left out when those are asked."""


class Importer(SnapshotFinder):
    def __init__(self, code: UserCode) -> None:
        self.sources = {source.name: source for source in code.sources}
        self.once = code.once
        self.modules: dict[str, ModuleType] = {}
        self.used = False
        """Whether anything but their import has run in `modules`."""
        self.listeners: list[Callable[[ModuleType], None]] = []
        self.path: list[str] = []
        """What its modules have added to Python's path. It is there only while they are importable."""

    def shares(self) -> bool:
        """Whether the process's own import of the modules from elsewhere will do, as none was edited."""
        imported = (name for name in self.once if name in sys.modules)
        unedited = all(has_run(sys.modules[name], self.sources[name]) for name in imported)
        return unedited and self.once.isdisjoint(self.modules)

    @contextmanager
    def active(self) -> Iterator[None]:
        if self in sys.meta_path:
            yield
            return
        own = self.sources.keys() - self.once if self.shares() else self.sources.keys()
        hidden = {name: sys.modules.pop(name) for name in own if name in sys.modules}
        before = sys.path.copy()
        sys.modules.update(self.modules)
        sys.meta_path.insert(0, self)
        sys.path[:0] = self.path
        try:
            yield
        finally:
            # A library may add folders of its own, and is not imported a second time.
            sys.path[:] = before + [each for each in sys.path if each not in before and is_library(str(each))]
            sys.meta_path.remove(self)
            self.modules = {name: sys.modules.pop(name) for name in own if name in sys.modules}
            sys.modules.update(hidden)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not (source := self.sources.get(name)):
            return None
        spec = ModuleSpec(name, _Loader(source, self), origin=source.file or None, is_package=source.package)
        spec.has_location = bool(source.file)
        if not source.file:  # A namespace package may have further portions.
            other = installed_spec(name, path)
            portions = other.submodule_search_locations if other and not other.origin else None
            spec.submodule_search_locations = list(dict.fromkeys([*source.folders, *(portions or ())]))
        elif source.package:
            spec.submodule_search_locations = [str(Path(source.file).parent)]
        return spec


class _Loader(SourceFileLoader):
    """Runs the snapshot's text. Data beside the file is read where it lies."""

    def __init__(self, source: Source, importer: Importer) -> None:
        super().__init__(source.name, source.file)
        self._source, self._importer = source, importer

    def exec_module(self, module: ModuleType) -> None:
        source, importer, before = self._source, self._importer, sys.path.copy()
        if source.package:  # Its compiled modules and libraries are imported only once in a process.
            for name, child in list(sys.modules.items()):
                if name.rpartition(".")[0] == source.name:
                    setattr(module, name.rpartition(".")[2], child)
        IMPORTED_FROM[module] = source
        with _seeded():
            exec(compile(source.text, source.file, "exec", dont_inherit=True), vars(module))
        importer.path[:0] = [each for each in sys.path if each not in before + importer.path]
        for listener in importer.listeners:
            listener(module)

    def get_source(self, fullname: str) -> str:
        """For tracebacks on a worker that lacks the file."""
        return self._source.text


_IMPORTING = ContextVar("importing", default=False)


@contextmanager
def _seeded() -> Iterator[None]:
    """Let an import always draw the same numbers, so that a resumed trial finds its modules as they were."""
    if _IMPORTING.get():
        yield
        return
    from seqml import global_rng

    host, token = torch.device("cpu"), _IMPORTING.set(True)
    try:
        with global_rng.kept(host):
            global_rng.seed_all(0, host)
            yield
    finally:
        _IMPORTING.reset(token)


@cache
def _importer(code: UserCode) -> Importer:
    return Importer(code)

"""Finds all the files of a user's code, wherever they lie.

Import statements are followed at any depth. What they cannot show, such as an addition to `sys.path` or a
call of `importlib`, is seen by importing the module once.
"""

import ast
import importlib
import pkgutil
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, find_spec, resolve_name
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any, Self, cast

from seqml.cache_folder import cache_folder
from seqml.errors import InputError
from seqml.plugins.assets import checksum
from seqml.plugins.guard import REUSED, watching
from seqml.plugins.libraries import SITE_FOLDERS, distribution_of, installed_versions, is_library
from seqml.plugins.user_code import (
    IMPORTED_FROM,
    Importer,
    SnapshotFinder,
    Source,
    UserCode,
    has_run,
    installed_spec,
    origin,
)

OURS = ("seqml", "tune")
UNNAMED_LIBRARIES = {"torch", "numpy", "pydantic"}
"""Every stage's set-up has the versions of the first two, and the last only checks options."""
COMPUTES_NAMES = re.compile(r"""\b(import_module|__import__)\((?!\s*["'][\w.]+["']\s*[,)])""")
"""A package from elsewhere that does so may import any of its modules."""
LOADS = re.compile(r"\b(sys\.path|ctypes|runpy|exec_module|exec\()")
"""Other ways to load a file that no import statement names."""


def inline_folder() -> Path:
    """Holds the modules that are made of classes and functions without a file of their own."""
    return cache_folder().absolute() / "inline"


def nearby_code(module: str, folder: Path | None) -> UserCode:
    """Read `module` from `folder`, the working folder or Python's path, with its imports from there.

    None of it runs.
    """
    return _Search(module, folder).follow([module])


def discover(module: str, folder: Path | None) -> UserCode:
    """Import `module`, and return it with all that it imports. `registry.definition` reports a failure."""
    importlib.invalidate_caches()
    search = _Search(module, folder)
    importer = Importer(nearby := search.follow([module]))
    ran: set[str] = set()
    before = {*sys.modules, *importer.sources}
    with _Hidden() as hidden, importer.active():
        sys.path.append(str(search.home))
        with watching(nearby, ran.add), suppress(Exception, SystemExit):
            importlib.import_module(module)
        modules = {name: each for name, each in list(sys.modules.items()) if origin(each) in ran}
        specs = {name: each.__spec__ for name, each in modules.items() if each.__spec__}
        own = [sys.modules[name] for name in importer.sources if name in sys.modules]
        held = [each.__name__ for owner in own for each in vars(owner).values() if type(each) is ModuleType]
        code = search.follow([module, *specs, *held], specs, ran)
        added = sys.modules.keys() - before
        new = {source: sys.modules.pop(source.name) for source in code.sources if source.name in added}
    # Python imports a module once, so keep this import unless it clashes with the process's.
    if not hidden.passed_over and code.importer.shares() and (code.once or code.sources == nearby.sources):
        for source, each in new.items():
            sys.modules[source.name], IMPORTED_FROM[each] = each, source
        code.take_over(importer)
    return code


class _Hidden(SnapshotFinder, Loader):
    """Hides the user's modules that this process has imported, so that each import of one is seen.

    It answers such an import with the hidden module, if its package is as it was.
    """

    def __init__(self) -> None:
        self._modules = {
            name: module
            for name, module in list(sys.modules.items())
            if (file := origin(module)).endswith(".py") and name != "__main__" and not is_library(file)
        }
        self._reusable: dict[str, bool] = {}
        self.passed_over = False
        """Whether a hidden module had to be imported again."""

    def __enter__(self) -> Self:
        for name in self._modules:
            del sys.modules[name]
        sys.meta_path.insert(0, self)
        return self

    def __exit__(self, *error: object) -> None:
        sys.meta_path.remove(self)
        sys.modules.update(self._modules)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        spec, top = installed_spec(name, path), name.partition(".")[0]
        if top not in self._reusable:
            package = (each for key, each in self._modules.items() if key.partition(".")[0] == top)
            self._reusable[top] = all(map(_is_reusable, package))
        if self._reusable[top] and spec and spec.origin == origin(self._modules[name]):
            return ModuleSpec(name, self)
        self.passed_over = True
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = hidden = self._modules[module.__name__]
        sys.audit(REUSED, origin(hidden))


def _is_reusable(module: ModuleType) -> bool:
    """Whether it is unedited, and running it again would show no more than its import statements do."""
    try:
        source = _source(cast(ModuleSpec, module.__spec__))
    except InputError:
        return False
    return has_run(module, source) and not (COMPUTES_NAMES.search(source.text) or LOADS.search(source.text))


class _Search:
    """The files beside the named module come before any others of their name."""

    def __init__(self, module: str, folder: Path | None) -> None:
        self._module = module
        self._top, self._root = module.partition(".")[0], _root(module, folder)
        self.home = self._root or Path.cwd()
        if self._root == inline_folder():  # What a notebook or script imports lies beside it.
            script = getattr(sys.modules["__main__"], "__file__", "")
            self.home = Path(script).resolve().parent if script else Path.cwd()

    def follow(
        self, names: Iterable[str], imported: Mapping[str, ModuleSpec] | None = None, ran: Iterable[str] = ()
    ) -> UserCode:
        """Read these modules and all that they may import. Without `imported`, only the nearby ones."""
        nearby: dict[str, Source] = {}
        others: dict[str, Source] = {}
        broken: set[str | None] = set()
        unsent, libraries, seen, waiting = set(ran), set(), set(), list(names)
        while waiting:
            name = waiting.pop()
            top = name.partition(".")[0]
            if name in seen or top in (*OURS, "__main__"):
                continue
            seen.add(name)
            if (source := self._nearby(name)) and source.file:
                nearby |= {each.name: each for each in map(self._nearby, _lineage(name)) if each}
                waiting += [*_lineage(name), *_imports(source)]
            elif imported is not None or (top == self._top and not self._root):
                for spec in _locate(name, self.home, imported or {}):
                    file = spec.origin if spec.has_location else None
                    if file and is_library(file):
                        libraries.add(distribution_of(file))
                    elif file and not file.endswith(".py"):
                        unsent.add(file)
                    elif spec.name not in others:
                        try:
                            waiting += _imports(source := _source(spec))
                        except InputError:  # It cannot run, and the trial may never ask for it.
                            if spec.name == self._module:
                                raise
                            broken.add(file)
                            continue
                        others[spec.name] = source
                        if COMPUTES_NAMES.search(source.text):
                            waiting += self._package(top, imported or {})
        found = others | nearby
        # A folder without __init__.py is a package only if something was imported from it.
        kept = {parent for source in found.values() if source.file for parent in _lineage(source.name)}
        unsent -= broken | {spec.origin for name, spec in (imported or {}).items() if name in kept}
        # A module that is imported once would go on holding what it took from a nearby one, or by a path.
        turns_back = any(name in nearby for source in others.values() for name in _imports(source))
        by_path = set(ran) - {spec.origin for spec in (imported or {}).values()}
        afresh = turns_back or by_path or self._top in others
        return UserCode(
            tuple(found[name] for name in sorted(kept)),
            tuple(sorted(checksum(Path(file)) for file in unsent)),
            tuple(installed_versions(sorted(filter(None, libraries - UNNAMED_LIBRARIES))).items()),
            frozenset() if afresh else frozenset(kept - nearby.keys()),
        )

    def _package(self, name: str, imported: Mapping[str, ModuleSpec]) -> Iterator[str]:
        """Yield the names of all the modules below a package."""
        *_, spec = _locate(name, self.home, imported)
        for module in pkgutil.iter_modules(spec.submodule_search_locations or (), f"{name}."):
            yield module.name
            if module.ispkg:
                yield from self._package(module.name, imported)

    def _nearby(self, name: str) -> Source | None:
        if name.partition(".")[0] == self._top:
            return _read(self._root, name) if self._root else None
        # Beside an installed package stand libraries, not the user's files.
        return None if self.home.name in SITE_FOLDERS else _read(self.home, name)


def _root(module: str, folder: Path | None) -> Path | None:
    """None for an editable install whose folders are not named as its packages are."""
    top = module.partition(".")[0]
    if top in OURS or top in sys.stdlib_module_names:
        raise InputError(f"the module name {top!r} is taken by seqml or Python; rename the file")
    nearby = [*([folder.resolve()] if folder else []), Path.cwd()]
    roots = [*nearby, inline_folder(), *(Path(entry).resolve() for entry in sys.path)]
    with suppress(ValueError):
        if (spec := find_spec(top)) and spec.origin:
            roots.append(Path(spec.origin).parents[1 if spec.submodule_search_locations else 0])
    for root in roots:
        if (source := _read(root, module)) and source.file:
            return root
    for spec in _locate(module, Path.cwd(), {}):
        if spec.name == module and (spec.origin or "").endswith(".py"):
            return None
    places = ", ".join(dict.fromkeys(map(str, nearby)))
    raise InputError(f"there is no {module.replace('.', '/')}.py in {places} or on Python's path")


def _locate(name: str, home: Path, imported: Mapping[str, ModuleSpec]) -> Iterator[ModuleSpec]:
    """Yield its packages and then itself as Python would find them, up to a library's. None of them runs."""
    path: list[str] | None = None
    for part in _lineage(name):
        beside = PathFinder.find_spec(part, [str(home)]) if path is None else None
        if part in sys.stdlib_module_names:
            return
        spec = (
            beside if beside and beside.origin else imported.get(part) or installed_spec(part, path) or beside
        )
        if spec is None:
            return
        yield spec
        if spec.submodule_search_locations is None or (spec.origin and is_library(spec.origin)):
            return
        path = list(spec.submodule_search_locations)
        if not spec.origin:
            path.append(str(home.joinpath(*part.split("."))))


def _lineage(name: str) -> list[str]:
    return list(accumulate(name.split("."), "{}.{}".format))


def _read(root: Path, name: str) -> Source | None:
    path = root.joinpath(*name.split("."))
    for file, package in ((path / "__init__.py", True), (path.with_suffix(".py"), False)):
        if file.is_file():
            with _reading(file):
                return Source(name, decode_source(file.read_bytes()), str(file), package)
    return Source(name, "", "", True, (str(path),)) if path.is_dir() else None


def _source(spec: ModuleSpec) -> Source:
    if not spec.origin or not spec.has_location:
        return Source(spec.name, "", "", True, tuple(spec.submodule_search_locations or ()))
    file = Path(spec.origin).absolute()
    with _reading(file):
        content = file.read_bytes() if file.is_file() else cast(Any, spec.loader).get_data(spec.origin)
        return Source(
            spec.name, decode_source(content), str(file), spec.submodule_search_locations is not None
        )


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"cannot read {file}: {error}") from None


@cache
def _imports(source: Source) -> list[str]:
    """Every name that an import statement in it, or an `import_module("name")`, might load as a module."""
    try:
        tree = source.parse()
    except SyntaxError as error:
        raise InputError(f"{source.file}, line {error.lineno}: {error.msg}") from None
    except ValueError as error:
        raise InputError(f"cannot read {source.file}: {error}") from None
    package = source.name if source.package else source.name.rpartition(".")[0]
    names = []
    for node in ast.walk(tree):
        with suppress(ImportError):  # Importing the module reports it, with its line.
            match node:
                case ast.Import():
                    names += [alias.name for alias in node.names]
                case ast.ImportFrom():
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
                case ast.Call(
                    ast.Attribute(attr="import_module") | ast.Name("import_module" | "__import__"),
                    [ast.Constant(str(name)), *_],
                ):
                    names.append(resolve_name(name, package))
    return [name for name in names if re.fullmatch(r"[\w-]+(\.[\w-]+)*", name)]

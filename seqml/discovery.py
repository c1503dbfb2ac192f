"""Finds all the files of a user's code, wherever they lie.

Import statements are followed at any depth. What they cannot show, such as an addition to `sys.path` or a
call of `importlib`, is seen by importing the module once.
"""

import ast
import importlib
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, find_spec, resolve_name
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from seqml.assets import checksum
from seqml.data.cache import cache_folder
from seqml.errors import InputError
from seqml.guard import watching
from seqml.libraries import SITE_FOLDERS, distribution_of, installed_versions, is_library
from seqml.user_code import Importer, Source, UserCode, installed_spec, origin

OURS = ("seqml", "tune")
IN_EVERY_SETUP = {"torch", "numpy"}
"""No two stages that differ in their versions are shared anyway."""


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
    with _afresh(ran), importer.active():
        sys.path.append(str(search.home))
        with watching(nearby, ran.add), suppress(Exception, SystemExit):
            importlib.import_module(module)
        modules = {name: each for name, each in list(sys.modules.items()) if origin(each) in ran}
        specs = {name: each.__spec__ for name, each in modules.items() if each.__spec__}
        own = [*modules.values(), *(sys.modules[name] for name in importer.sources if name in sys.modules)]
        held = [each.__name__ for owner in own for each in vars(owner).values() if type(each) is ModuleType]
        code = search.follow([module, *specs, *held], specs, ran)
    if code.sources == nearby.sources:
        code.take_over(importer)
    return code


@contextmanager
def _afresh(ran: set[str]) -> Iterator[None]:
    """Hide the user's modules that this process has imported, and afterwards drop those in `ran`."""
    before = dict(sys.modules)
    hidden = {
        name: module
        for name, module in before.items()
        if (file := origin(module)).endswith(".py") and name != "__main__" and not is_library(file)
    }
    for name in hidden:
        del sys.modules[name]
    try:
        yield
    finally:
        new = {name: origin(module) for name, module in list(sys.modules.items()) if name not in before}
        users = {name for name, file in new.items() if file in ran and file.endswith(".py")}
        namespaces = {parent for name in users for parent in _lineage(name) if new.get(parent) == ""}
        for name in users | namespaces:
            del sys.modules[name]
        sys.modules.update(hidden)


class _Search:
    """The files beside the named module come before any others of their name."""

    def __init__(self, module: str, folder: Path | None) -> None:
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
                        others[spec.name] = _source(spec)
                        waiting += _imports(others[spec.name])
        found = others | nearby
        # A folder without __init__.py is a package only if something was imported from it.
        kept = {parent for source in found.values() if source.file for parent in _lineage(source.name)}
        unsent -= {spec.origin for name, spec in (imported or {}).items() if name in kept}
        return UserCode(
            tuple(found[name] for name in sorted(kept)),
            tuple(sorted(checksum(Path(file)) for file in unsent)),
            tuple(installed_versions(sorted(filter(None, libraries - IN_EVERY_SETUP))).items()),
        )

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
        tree = ast.parse(source.text, source.file)
    except SyntaxError as error:
        raise InputError(f"{source.file}, line {error.lineno}: {error.msg}") from None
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

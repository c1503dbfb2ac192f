"""A user's code as a snapshot of its source and local imports.

The snapshot is what a trial's id hashes, what travels to the workers, and what runs. So the three agree
even if the files are edited while a sweep is running, or between two sweeps in one Python process.
"""

import ast
import hashlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import decode_source, find_spec, resolve_name
from pathlib import Path
from types import ModuleType

from seqml.data.cache import cache_folder
from seqml.errors import InputError

OURS = ("seqml", "tune")


@dataclass(frozen=True)
class Source:
    name: str
    text: str
    file: str
    package: bool


@dataclass(frozen=True)
class Program:
    """What a part's code does, whatever its comments, its layout and the names of its own `modules`."""

    text: str
    modules: tuple[str, ...]


@dataclass(frozen=True)
class UserCode:
    sources: tuple[Source, ...]

    @property
    def digest(self) -> str:
        texts = {source.name: source.text for source in self.sources}
        return hashlib.sha256(json.dumps(texts, sort_keys=True).encode()).hexdigest()[:16]

    def program(self, modules: Sequence[str]) -> Program:
        """`modules` are those that the settings name. The names of the others stand in import statements."""
        logic = {source.name: _logic(source) for source in self.sources}
        others = [f"# {name}\n{text}" for name, text in logic.items() if name not in modules]
        return Program("\n#\n".join([*(logic[name] for name in modules), *others]), tuple(modules))

    @staticmethod
    def joined(parts: "Iterable[UserCode]") -> "UserCode | None":
        """So that a module that several parts of a trial use is imported once."""
        sources: dict[str, Source] = {}
        for source in (source for part in parts for source in part.sources):
            if (other := sources.setdefault(source.name, source)) != source:
                raise InputError(
                    f"{other.file} and {source.file} are both the module {source.name}. Rename one."
                )
        return UserCode(tuple(sources[name] for name in sorted(sources))) if sources else None

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Within this, its module names mean the snapshot; afterwards, whatever they meant before."""
        importer = _importer(self)
        if importer in sys.meta_path:
            yield
            return
        hidden = {name: sys.modules.pop(name) for name in importer.sources if name in sys.modules}
        sys.modules.update(importer.modules)
        sys.meta_path.insert(0, importer)
        try:
            yield
        finally:
            sys.meta_path.remove(importer)
            importer.modules = {
                name: sys.modules.pop(name) for name in importer.sources if name in sys.modules
            }
            sys.modules.update(hidden)

    def imported(self) -> list[ModuleType]:
        """Within `importable`, its modules that have been imported."""
        return [sys.modules[source.name] for source in self.sources if source.name in sys.modules]

    def after_import(self, listener: Callable[[ModuleType], None]) -> None:
        """Tell `listener` of each further module as soon as it has run, until `forget`."""
        _importer(self).listeners.append(listener)

    def forget(self) -> None:
        """Drop its imported modules, with whatever they have come to hold."""
        importer = _importer(self)
        importer.modules, importer.listeners = {}, []


def snapshot(module: str, folder: Path | None) -> UserCode:
    """Read `module` from `folder`, the working folder or Python's path, with its imports from there."""
    root, top = _root(module, folder), module.partition(".")[0]
    # What a notebook or script imports lies beside it.
    script = getattr(sys.modules["__main__"], "__file__", "")
    home = Path(script).resolve().parent if script and root == inline_folder() else root
    home = Path.cwd() if home == inline_folder() else home
    # Beside an installed package stand libraries, not the user's files.
    installed = root.name in ("site-packages", "dist-packages")
    found: dict[str, Source] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        own = name.partition(".")[0]
        if name in found or own in OURS or (installed and own != top):
            continue
        if not (source := _read(root if own == top else home, name)):
            continue
        found[name] = source
        waiting += [name.rpartition(".")[0] or name, *_imports(source)]
    # A folder without __init__.py is a package only if something was imported from it.
    kept = [s for s in found.values() if s.file or any(n.startswith(f"{s.name}.") for n in found)]
    return UserCode(tuple(sorted(kept, key=lambda source: source.name)))


def inline_folder() -> Path:
    """Holds the modules that are made of classes and functions without a file of their own."""
    return cache_folder().absolute() / "inline"


def _root(module: str, folder: Path | None) -> Path:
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
    places = ", ".join(dict.fromkeys(map(str, nearby)))
    raise InputError(f"there is no {module.replace('.', '/')}.py in {places} or on Python's path")


def _read(root: Path, name: str) -> Source | None:
    path = root.joinpath(*name.split("."))
    for file, package in ((path / "__init__.py", True), (path.with_suffix(".py"), False)):
        if file.is_file():
            try:
                return Source(name, decode_source(file.read_bytes()), str(file), package)
            except (OSError, SyntaxError, UnicodeError) as error:
                raise InputError(f"cannot read {file}: {error}") from None
    return Source(name, "", "", True) if path.is_dir() else None


@cache
def _imports(source: Source) -> list[str]:
    """Every name that an import statement in it, at any depth, might load as a module."""
    try:
        tree = ast.parse(source.text, source.file)
    except SyntaxError as error:
        raise InputError(f"{source.file}, line {error.lineno}: {error.msg}") from None
    package = source.name if source.package else source.name.rpartition(".")[0]
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # Importing the module reports it, with its line.
                base = resolve_name("." * node.level + (node.module or ""), package)
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


@cache
def _logic(source: Source) -> str:
    tree = ast.parse(source.text)
    for node in ast.walk(tree):
        scope = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if scope and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return ast.unparse(tree)


class _Importer(MetaPathFinder, Loader):
    def __init__(self, code: UserCode) -> None:
        self.sources = {source.name: source for source in code.sources}
        self.modules: dict[str, ModuleType] = {}
        self.listeners: list[Callable[[ModuleType], None]] = []

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        source = self.sources.get(name)
        return ModuleSpec(name, self, is_package=source.package) if source else None

    def exec_module(self, module: ModuleType) -> None:
        source = self.sources[module.__name__]
        module.__file__ = source.file or None
        exec(compile(source.text, source.file, "exec", dont_inherit=True), vars(module))
        for listener in self.listeners:
            listener(module)

    def get_source(self, name: str) -> str:
        """For tracebacks on a worker that lacks the file."""
        return self.sources[name].text


@cache
def _importer(code: UserCode) -> _Importer:
    return _Importer(code)

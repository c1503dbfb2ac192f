"""Files and folders that a trial's options name. Their content is in its id, and travels to its worker."""

import hashlib
import json
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

from seqml.errors import InputError
from seqml.memory_map import read_mapped

MOST_FILES, MOST_BYTES = 10_000, 2**30
"""The limits of a folder, which is copied for each trial."""
SKIPPED = ("__pycache__", ".git")
AS_TEXT = (
    "If the trial writes there, or is to read it unhashed where it lies, give the option the type `str`."
)

T = TypeVar("T")

_COPIES: dict[str, Path] = {}


class Changed(InputError):
    """A file is no longer what was hashed."""


class TooLarge(InputError):
    """A folder is beyond the limits."""


@dataclass(frozen=True, eq=False)
class Lookup:
    """Where the paths in a trial's settings start."""

    folder: Path | None = None
    """That of the sweep file, which comes before the working folder."""
    within: tuple[Path, ...] | None = None
    """For the service: no other folder may be read."""
    stored: "Mapping[str, Asset | None] | None" = None
    """For a stored trial: each key whose files were hashed, with the store's copy if that is whole."""
    _found: dict[Hashable, Any] = field(default_factory=dict, repr=False, init=False)

    def once(self, read: Callable[..., T], *arguments: Hashable) -> T:
        """Call `read` the first time only, so that a name means one thing throughout a sweep."""
        if (read, arguments) not in self._found:
            self._found[read, arguments] = read(*arguments)
        found: T = self._found[read, arguments]
        return found

    def asset(self, key: str, spelling: str, find: "Callable[[str, Lookup], Asset | None]") -> "Asset | None":
        if self.stored is not None and key not in self.stored:
            return None
        return (self.stored or {}).get(key) or self.once(find, spelling, self)

    def find(self, spelling: str) -> Path | None:
        if self.within is None:
            roots = [*filter(None, [self.folder]), Path.cwd()]
            return next(
                (path for root in roots if (path := root / Path(spelling).expanduser()).exists()), None
            )
        # By its spelling first, so that the answer tells nothing of what lies outside.
        paths = [root / spelling for root in self.within if (root / spelling).is_relative_to(root)]
        if (
            spelling.startswith("~")
            or ".." in Path(spelling).parts
            or (Path(spelling).is_absolute() and not paths)
        ):
            raise InputError(f"{spelling!r:.80} is outside the server's folders")
        return next((self.admit(path) for path in paths if path.exists()), None)

    def admit(self, path: Path) -> Path:
        if self.within is not None and not any(path.resolve().is_relative_to(root) for root in self.within):
            raise InputError(f"{path.name!r:.80} leads outside the server's folders")
        return path


@dataclass(frozen=True)
class Asset:
    """One file, or several of one folder."""

    digest: str
    folder: Path = field(compare=False)
    names: tuple[str, ...]
    single: bool

    @classmethod
    def of(cls, folder: Path, names: Iterable[str], *, single: bool = False) -> Self:
        names = tuple(sorted(names))
        try:
            sums = [checksum(folder / name) for name in names]
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        return cls(_digest(names, sums, single), folder, names, single)

    @property
    def path(self) -> Path:
        """What the option holds."""
        folder = _COPIES.get(self.digest, self.folder)
        return folder / self.names[0] if self.single else folder

    def read(self) -> dict[str, memoryview]:
        try:
            contents = {name: read_mapped(self.folder / name) for name in self.names}
        except OSError:
            contents = {}
        sums = [hashlib.sha256(content).hexdigest() for content in contents.values()]
        if _digest(self.names, sums, self.single) != self.digest:
            raise Changed(f"{self.path} has changed since the sweep was planned. Run the sweep again.")
        return contents

    def arrive(self, folder: Path, contents: Mapping[str, Any]) -> None:
        """On a worker: write a copy, which this process uses from now on."""
        _COPIES[self.digest] = folder
        for name in self.names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(contents[name])


@dataclass(frozen=True)
class FoundBy:
    """Marks a `Path` option whose files are found by a function other than `find_file`."""

    find: Callable[[str, Lookup], Asset | None]


def paths_in(key: str, value: object) -> dict[str, str]:
    """An option's path under its key, or a list's under `key[0]` and so on."""
    places = (
        {f"{key}[{n}]": each for n, each in enumerate(value)}
        if isinstance(value, list | tuple)
        else {key: value}
    )
    return {place: os.fspath(each) for place, each in places.items() if isinstance(each, str | os.PathLike)}


def find_file(spelling: str, lookup: Lookup) -> Asset | None:
    """None for what is neither a file nor a folder, such as /dev/null."""
    if (path := lookup.find(spelling)) is None:
        raise InputError(f"there is no file {spelling!r:.200}. {AS_TEXT}")
    if path.is_dir():
        return Asset.of(path, files_in(path, lookup))
    return Asset.of(path.parent, [path.name], single=True) if path.is_file() else None


def files_in(folder: Path, lookup: Lookup) -> list[str]:
    """List a folder's files at any depth, following links. It stops as soon as it passes a limit."""
    names, entries, size, waiting = [], 0, 0, [folder]
    while waiting:
        for path in (path for path in waiting.pop().iterdir() if path.name not in SKIPPED):
            entries += 1
            if lookup.admit(path).is_dir():
                waiting.append(path)
            elif path.is_file():
                names.append(path.relative_to(folder).as_posix())
                size += path.stat().st_size
            if entries > MOST_FILES or size > MOST_BYTES:
                raise TooLarge(
                    f"{folder} holds more than {MOST_FILES:,} files and folders or {MOST_BYTES >> 30} GiB, "
                    f"and is too large to send with a trial. {AS_TEXT}"
                )
    return names


@contextmanager
def read_only(assets: Iterable[Asset]) -> Iterator[None]:
    """Refuse a trial that writes into a folder: on a worker, what it wrote would go with the copy."""

    def versions(folder: Path) -> dict[str, tuple[int, ...]]:
        names = files_in(folder, Lookup()) if folder.is_dir() else []
        return {name: _version(folder / name) for name in names}

    before = {asset: versions(asset.path) for asset in assets if not asset.single}
    yield
    for asset, then in before.items():
        if versions(asset.path) != then:
            raise InputError(f"The folder {asset.folder}, which an option names, was written to. {AS_TEXT}")


def checksum(path: Path) -> str:
    return _checksum(path, *_version(path))


def _digest(names: Iterable[str], sums: list[str], single: bool) -> str:
    """Of a single file's name only the suffix counts, by which code may choose how to read it."""
    labels = [Path(name).suffix if single else name for name in names]
    return hashlib.sha256(json.dumps([labels, sums]).encode()).hexdigest()[:16]


def _version(path: Path) -> tuple[int, ...]:
    found = path.stat()
    return found.st_mtime_ns, found.st_ctime_ns, found.st_size


@cache
def _checksum(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

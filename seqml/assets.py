"""Files that a trial's options name. Their content is in the trial's id, and travels to its worker."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Self

from seqml.errors import InputError

_COPIES: dict[str, Path] = {}


class Changed(InputError):
    """A file is no longer what was hashed."""


@dataclass(frozen=True)
class Lookup:
    """Where the paths in a trial's settings start."""

    folder: Path | None = None
    """That of the sweep file, which comes before the working folder."""
    within: tuple[Path, ...] | None = None
    """For the service: no other folder may be read."""
    known: "Mapping[str, Asset]" = field(default_factory=dict)
    """By key, files that need not be looked for."""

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
            sums = [_checksum(folder / name, *_version(folder / name)) for name in names]
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        return cls(_digest(names, sums, single), folder, names, single)

    @property
    def path(self) -> Path:
        """What the option holds."""
        folder = _COPIES.get(self.digest, self.folder)
        return folder / self.names[0] if self.single else folder

    def read(self) -> dict[str, bytes]:
        try:
            contents = {name: (self.folder / name).read_bytes() for name in self.names}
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
    """None for a folder, and for an absolute path that the trial may mean to write to."""
    path = lookup.find(spelling)
    if path is None and not (Path(spelling).is_absolute() and lookup.within is None):
        raise InputError(f"there is no file {spelling!r:.200}")
    return Asset.of(path.parent, [path.name], single=True) if path and path.is_file() else None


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

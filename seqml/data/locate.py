"""From a data set's name or path to the files that hold it."""

import difflib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from seqml.config.data_options import parse
from seqml.data.catalog import MINIIMAGENET_PICKLES, OMNIGLOT_LAKE, PUBLISHED, Archive, lake_split
from seqml.data.download import download_path
from seqml.data.item_writer import refuse
from seqml.data.names import called, published_at, stem
from seqml.data.source import Reading, Source
from seqml.data.sources.files import (
    ARCHIVE_ENDINGS,
    TABLE_ENDINGS,
    TEXT_ENDINGS,
    Entry,
    dangling,
    is_hidden,
    listing,
    reading,
    stamp,
)
from seqml.data.sources.layout import images_in, read_folders
from seqml.data.sources.published import read_published
from seqml.data.sources.survey import has_own_split, holds_images, is_makers, likely_copies, lists_in
from seqml.data.sources.synthetic import SYNTHETIC
from seqml.data.sources.torchmeta import read_files, torchmeta_files
from seqml.errors import InputError

_ENDINGS = (*ARCHIVE_ENDINGS, *TABLE_ENDINGS, *TEXT_ENDINGS)
_DOWNLOADABLE = [name for name, published in PUBLISHED.items() if published.archives]


class AbsentError(InputError):
    """Nothing has that name."""


@dataclass(frozen=True)
class Location:
    """`known` is the published set that `paths` hold, if any. `absent` must be downloaded first."""

    paths: tuple[Path, ...]
    known: str | None = None
    torchmeta: bool = False
    absent: tuple[Archive, ...] = ()
    sure: bool = True
    """If not, only its name resembles that of `known`, and its classes decide."""
    sought: bool = False
    """Whether seqml came upon it in a search for `known`."""
    lake: bool = False
    """Whether it is Omniglot, to be divided as its archives are."""

    def __str__(self) -> str:
        return str(self.paths[0].parent) if self.torchmeta else " + ".join(map(str, self.paths))

    def source(self, name: str) -> Source:
        """`name` has the data set's options."""
        place = repr(
            (self.known if self.sure else f"{self.known}?", [str(path.resolve()) for path in self.paths])
        )
        if self.lake:
            return Source(f"{place} lake", stamp(self.paths), partial(self._read_as_lake, name))
        return Source(place, stamp(self.paths), partial(self._read, name))

    @contextmanager
    def _read_as_lake(self, name: str) -> Iterator[Reading]:
        splits, by = lake_split(), "Omniglot's two archives"
        with self._read(name) as reading:
            samples = (x._replace(split=splits.get(x.label, ""), by=by) for x in reading.samples)
            yield reading._replace(samples=samples)

    @contextmanager
    def _read(self, name: str) -> Iterator[Reading]:
        if self.known and self.torchmeta:
            yield Reading(read_files(self.known, self.paths))
            return
        with listing(self.paths) as found:
            patterns = parse(name)[1].ignore
            entries = [entry for entry in found if not _ignored(entry, patterns)]
            links = dangling(self.paths)
            try:
                if self.known:
                    reading = read_published(self.known, name, entries, self, self.sure)
                else:
                    reading = read_folders(name, entries, self)
            except InputError:
                refuse(name, links)  # They may be the cause.
                raise
            yield reading._replace(faults=links)


def _ignored(entry: Entry, patterns: Sequence[str]) -> bool:
    """Whether a pattern matches its name or a folder's above it, and it is no image."""
    named = any(fnmatchcase(part, pattern) for pattern in patterns for part in entry.parts)
    return named and not images_in([entry])


def locate(name: str, root: Path | None) -> Location:
    """A name is looked up under `root`, then among the downloads. Anything else is a path."""
    if not name.strip() or "\0" in name:
        raise InputError(f"{name!r} is not a data set's name or path.")
    check_root(root)
    with reading(name):
        if name == OMNIGLOT_LAKE:
            return replace(_published("omniglot", root), lake=True)
        if name in _DOWNLOADABLE:
            return _published(name, root)
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (leaves an unknown ~user as it is)
        folders = [root, Path()] if root else [Path()]
        if name != path.name:  # It has a folder in it, so it means what it does in the shell.
            folders.reverse()
        for folder in folders:
            if found := _folder_or_archive(folder / path):
                return at_path(found)
        if (known := called(name)) in _DOWNLOADABLE:
            return _published(known, root)
        if known and known != name:
            return locate(known, root)
        if known and root and (copy := _seek(known, root)):
            return copy
        raise _unknown(name, root)


def check_root(root: Path | None) -> None:
    """A mistyped folder must not start a download of what it holds."""
    with reading(root):
        if root and not root.is_dir():
            raise InputError(f"The data folder {root} {'is a file' if root.exists() else 'does not exist'}.")


def at_path(path: Path, name: str | None = None) -> Location:
    """The data set at `path`. It is a published one if `name`, or else the path or its links, say so."""
    with reading(path):
        if not path.exists():
            raise InputError(f"The data set {path} does not exist.")
        if not (path.is_dir() or path.name.lower().endswith(_ENDINGS)):
            raise InputError(f"{path} is not a folder or an archive or table ({', '.join(_ENDINGS)}).")
        known, path = (name, path) if name in PUBLISHED else published_at(path)
        if known:
            return _inside(known, path) or Location((path,), known)
        like = called(stem(path if path.name not in ("", "..") else path.resolve()))
        return (like and _inside(like, path, sure=False)) or Location((path,), like, sure=not like)


def names_under(root: Path) -> list[str]:
    """The folders and archives of a data folder, but for those that belong to a known set."""
    parts = {a.folder for published in PUBLISHED.values() for a in published.archives} | {"cifar100"}
    with reading(root):
        paths = [p for p in root.iterdir() if p.is_dir() or p.name.lower().endswith(_ENDINGS)]
    return sorted({stem(path) for path in paths if not is_hidden(path.name)} - parts - PUBLISHED.keys())


def _first(paths: Iterable[Path]) -> Path | None:
    return next((path for path in paths if path.exists()), None)


def _folder_or_archive(path: Path) -> Path | None:
    if path.is_dir():
        return path
    endings = [*ARCHIVE_ENDINGS, *map(str.upper, ARCHIVE_ENDINGS), "", *TABLE_ENDINGS]
    endings += () if called(path.name) else TEXT_ENDINGS  # Beside a published set, it would be a list.
    return _first(Path(f"{path}{ending}") for ending in endings)


def _users_copy(archive: Archive, name: str, root: Path) -> Path | None:
    return _first(folder / part for folder in (root, root / name) for part in (archive.file, archive.folder))


def _published(name: str, root: Path | None) -> Location:
    """An earlier download comes before a copy that has to be sought, so that results keep their data."""
    if root and (found := _find_published(name, root)):
        return found
    downloads = _downloads(name, root)
    return (downloads.absent and root and _seek(name, root)) or downloads


def _find_published(name: str, root: Path) -> Location | None:
    copies = [_users_copy(archive, name, root) for archive in PUBLISHED[name].archives]
    if copies and all(copies):
        return _with_split(name, tuple(filter(None, copies)))
    if paths := torchmeta_files(name, root):
        return Location(tuple(paths), name, torchmeta=True)
    if name == "miniimagenet" and (paths := sorted(root.glob(MINIIMAGENET_PICKLES))):
        return _with_split(name, tuple(paths))
    path = _folder_or_archive(root / name)
    if copies and path and not any(copies) and not (path.is_dir() and not any(path.iterdir())):
        return _packed_in(name, path) or Location((path,), name)
    return None


def _with_split(name: str, paths: tuple[Path, ...]) -> Location:
    """In a folder that is named for the set, the lists or folders beside the makers' files are its split."""
    folder = paths[0].parent
    if called(folder.name) != name:
        return Location(paths, name)
    if name in _DOWNLOADABLE and has_own_split(name, folder):
        return Location((folder,), name, sure=False)
    return Location((*paths, *lists_in(folder)), name)


def _inside(name: str, path: Path, *, sure: bool = True) -> Location | None:
    """The makers' or a library's files in a folder that is named for the set."""
    if not path.is_dir():
        return None
    found = _find_published(name, path)
    if found and not sure and holds_images(path):
        # A user's own folders stay the data set, whatever archive was left beside them.
        within = found.paths[0]
        return found if found.torchmeta or (within.is_dir() and is_makers(name, within)) else None
    return found or _packed_in(name, path)


def _packed_in(name: str, path: Path) -> Location | None:
    if not path.is_dir() or holds_images(path):
        return None
    files = [copy for copy in likely_copies(name, path) if copy.name.lower().endswith(ARCHIVE_ENDINGS)]
    if name == "omniglot" or len(files) != 1:
        return None
    return replace(_with_split(name, (files[0],)), sure=False)


def _seek(name: str, root: Path) -> Location | None:
    found: dict[Path, Location] = {}
    for path in likely_copies(name, root):
        home = path.parent if is_makers(name, path) else path
        copy = _find_published(name, home) if home != path else _inside(name, path, sure=False)
        if not copy and any(_users_copy(archive, name, home) for archive in PUBLISHED[name].archives):
            half = _downloads(name, home)  # torchvision fetches each half of Omniglot by itself.
            copy = half if name == "omniglot" else None
        copy = copy or Location((path,), name, sure=False)
        found.setdefault(copy.paths[0].resolve(), replace(copy, sought=True))
    if len(found) > 1:
        copies = ", ".join(map(str, found.values()))
        raise InputError(
            f"Several things in {root} may be {name}: {copies}. Give the path of one in place of the name."
        )
    return next(iter(found.values()), None)


def _downloads(name: str, root: Path | None) -> Location:
    archives = PUBLISHED[name].archives
    paths = tuple((root and _users_copy(a, name, root)) or download_path(a) for a in archives)
    absent = tuple(archive for archive, path in zip(archives, paths, strict=True) if not path.exists())
    return Location(paths, name, absent=absent)


def _unknown(name: str, root: Path | None) -> AbsentError:
    if name in PUBLISHED:
        return AbsentError(
            f"The data set {name} has no download. Put a folder {name} or {name}.zip of its images in "
            f"{root or 'a folder that you give as --data'}."
        )
    known = [*SYNTHETIC, *PUBLISHED, OMNIGLOT_LAKE, *(names_under(root) if root else [])]
    names = {spelling.lower(): spelling for spelling in known}
    nearest = difflib.get_close_matches(stem(Path(name)).lower(), names, n=1)
    hint = f"Did you mean {names[nearest[0]]}?" if nearest else "`seqml data list` shows the names."
    under = f", nothing in {root} has that name," if root else ","
    return AbsentError(f"There is no data set {name}: it is not a known name{under} and not a path. {hint}")

"""A quick look under a data folder for what may be a copy of a published set."""

import os
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

from seqml.data.catalog import MINIIMAGENET_PICKLES, PUBLISHED, published_split
from seqml.data.names import called, plain, stem
from seqml.data.sources.files import ARCHIVE_ENDINGS, IMAGE_ENDINGS, TABLE_ENDINGS, Entry, is_hidden
from seqml.data.sources.lists import READABLE, part_of
from seqml.data.splitting import split_named

LEVELS, MOST_FOLDERS, MOST_ENTRIES, MOST_IMAGES = 3, 100, 2000, 20
_PACKED = (*ARCHIVE_ENDINGS, *TABLE_ENDINGS)


def likely_copies(name: str, root: Path) -> list[Path]:
    """What is named like the set or its makers' files, and holds data. Failing that, its lists alone."""
    named = list(_named(name, root, LEVELS))
    if called(root.name) == name and not named:
        named = [root]
    full = [path for path in named if not path.is_dir() or is_makers(name, path) or _holds_data(path)]
    found = full or [path for path in named if lists_in(path)]
    # An archive is often left beside what it unpacked to.
    return [path for path in found if stem(path) == path.name or path.with_name(stem(path)) not in found]


def is_makers(name: str, path: Path) -> bool:
    own = [part for archive in PUBLISHED[name].archives for part in (archive.file, archive.folder)]
    return path.name in own or (name == "miniimagenet" and fnmatch(path.name, MINIIMAGENET_PICKLES))


def holds_images(folder: Path) -> bool:
    """In its subfolders: a folder with images of its own and nothing else is a class."""
    return any(file.parent != folder and _ends(file, IMAGE_ENDINGS) for file in _glance(folder))


def lists_in(folder: Path) -> list[Path]:
    """The lists of a split in `folder` or its `splits`: one, or for train and test. Not torchmeta's."""
    top = _children(folder)
    files = top + [file for own in top if own.name.lower() in ("split", "splits") for file in _glance(own)]
    parts = {
        file: part_of(Entry(folder, (file.name,), None))
        for file in files
        if _ends(file, READABLE) and not file.name.endswith("_labels.json")
    }
    if {"train", "test"} <= {*parts.values()}:
        return [file for file, part in parts.items() if part]
    return [file for file in parts if file.stem.lower() in ("split", "splits")]


def has_own_split(name: str, folder: Path) -> bool:
    """Whether split folders in it divide the classes, and not as they were published."""
    parts = ((path, split_named(path.name)) for path in _children(folder))
    pairs = {(own.name, part) for path, part in parts if part for own in _children(path)}
    divides = len(dict(pairs)) == len(pairs) and {"train", "test"} <= {part for _, part in pairs}
    return divides and any(published_split(name).get(label, part) != part for label, part in pairs)


def _named(name: str, folder: Path, levels: int) -> Iterator[Path]:
    """A link is followed only if it has such a name, and a folder of many classes is not entered."""
    children, inner = _children(folder, whole=levels == LEVELS), []
    for path in children:
        own = called(stem(path)) == name or plain(stem(path)) in PUBLISHED[name].places
        if is_makers(name, path) or (own and (_ends(path, _PACKED) or os.path.isdir(path))):  # noqa: PTH112
            yield path
        elif levels > 1 and os.path.isdir(path) and not os.path.islink(path):  # noqa: PTH112, PTH114 (never raise)
            inner.append(path)
    if levels == LEVELS or len(inner) <= MOST_FOLDERS:
        for path in inner:
            yield from _named(name, path, levels - 1)


def _holds_data(folder: Path) -> bool:
    endings = (*_PACKED, ".hdf5", ".pickle")
    return holds_images(folder) or any(
        _ends(file, endings) or file.name == "meta" or fnmatch(file.name, MINIIMAGENET_PICKLES)
        for file in _glance(folder)
    )


def _glance(folder: Path) -> Iterator[Path]:
    """The first things in it, depth first, which comes to an image soon."""

    def walk(folder: Path, levels: int) -> Iterator[Path]:
        for path in _children(folder):
            yield path
            if levels:
                yield from walk(path, levels - 1)

    return islice(walk(folder, 6), MOST_ENTRIES)


def _children(folder: Path, *, whole: bool = False) -> list[Path]:
    """Unless it is wanted `whole`, a folder is read only until it proves huge or full of images."""
    names, images = [], 0
    with suppress(OSError), os.scandir(folder) as children:
        for child in islice(children, None if whole else MOST_ENTRIES):
            images += (image := child.name.lower().endswith(IMAGE_ENDINGS))
            if images > MOST_IMAGES and not whole:
                break
            if not is_hidden(child.name) and not (image and whole):
                names.append(child.name)
    return [folder / name for name in sorted(names)]


def _ends(path: Path, endings: tuple[str, ...]) -> bool:
    return path.name.lower().endswith(endings)

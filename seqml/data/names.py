"""What a data set is called, however its name or path is spelt."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from seqml.data.catalog import PUBLISHED
from seqml.data.sources.files import ARCHIVE_ENDINGS, TABLE_ENDINGS, TEXT_ENDINGS

MOST_LINKS = 40


def stem(path: Path) -> str:
    endings = ARCHIVE_ENDINGS + TABLE_ENDINGS + TEXT_ENDINGS
    ending = next((ending for ending in endings if path.name.lower().endswith(ending)), "")
    return path.name[: len(path.name) - len(ending)]


def plain(own: str) -> str:
    return re.sub(r"[-_ ]", "", own.lower())


def called(own: str) -> str | None:
    """The published set that this is a spelling of. A user's own set may have that name too."""
    return next((name for name, its in PUBLISHED.items() if plain(own) in (plain(name), *its.aliases)), None)


def published_at(path: Path) -> tuple[str | None, Path]:
    """The published set that `path` is named for, and the path so named.

    Another name is how a set gets a split of the user's own, so only Omniglot is known through a link.
    """
    for links, alias in enumerate(_aliases(path)):
        if (known := _known_as(stem(alias))) and (not links or known == "omniglot"):
            return known, alias
    return None, path


def sort_key(name: str) -> tuple[str, tuple[str, ...], str]:
    """The data set's own name, then its folders from the inside out.

    A plain name is not looked for on disk, since it may be found under any data folder.
    """
    if name == Path(name).name and name not in ("..", "~"):
        own = stem(Path(name))
        return _known_as(own) or own, (), name
    known, path = published_at(_absolute(Path(os.path.expanduser(name))))  # noqa: PTH111 (never raises)
    return known or stem(path), path.parent.parts[::-1], path.name


def _known_as(own: str) -> str | None:
    for name, published in PUBLISHED.items():
        if own == name or [own] == [archive.folder for archive in published.archives]:
            return name
    return None


def _aliases(path: Path) -> Iterator[Path]:
    """`path` with a name at its end, then whatever each link leads to."""
    for _ in range(MOST_LINKS):
        path = path if path.name not in ("", "..") else Path(os.path.realpath(path))
        yield path
        try:
            path = path.parent / path.readlink()
        except (OSError, ValueError):
            return


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (takes out each `..`, and follows no link)

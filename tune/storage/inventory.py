"""Which files of a store are seqml's, and of what kind. A file of any other name is the user's."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from seqml.errors import InputError
from tune.storage.store import Store
from tune.storage.sweep_folder import DERIVED

TOP = ("sweeps", "trials", "stages", "methods", "files")
REMOVED = "sweeps/.removed"
"""Where `seqml remove` puts a sweep, as N/NAME."""

_HASH = "[0-9a-f]{16}"
_TRIAL = f"trials/{_HASH}"
_RESULT = rf"{_TRIAL}(?:/superseded/\d+)?"
_STAGE_FOLDER = "stages/[0-9a-f]+"
_REMOVED = re.escape(REMOVED)
OF_A_SWEEP = (
    *map(re.escape, DERIVED),
    r"sweep\.yaml|(?:manifest|whereabouts|status|holder|submission|ending)\.json",
    r"(?:pins|reserved|cancelled|ray|sent)\.log|log\.txt|(?:status\.)?lock|figures/[^/]+\.(?:png|pdf)",
    r"tensorboard/[^/]+/(?:events\.out\.tfevents\.[\d.]+\.seqml|result-\w+)",
)
_KINDS = [
    (kind, re.compile(pattern), key)
    for kind, pattern, key in (
        ("results", rf"({_RESULT})/(?:result|scores|curves)\.json", "/result.json"),
        ("weights", rf"({_RESULT})/weights\.safetensors", "/weights.safetensors"),
        ("locks", f"({_TRIAL})/lock", "/"),
        ("checkpoints", f"({_TRIAL})/checkpoint", "/"),
        ("printed output", rf"({_TRIAL})/output\.txt", "/"),
        ("leftovers", rf"({_TRIAL}/\.incoming)/.+", ""),
        ("leftovers", rf"({_TRIAL}/\.checkpoint)", ""),
        ("leftovers", r"(.+/\.[^/]+\.[0-9a-f]{32})", ""),
        ("stages", rf"({_STAGE_FOLDER}/\d+(?:-[0-9a-f]+){{1,2}})(?:\.json)?", ""),
        ("code copies", rf"(methods/{_HASH})/.+\.pyc?", ""),
        ("files", f"(files/{_HASH})/.+", ""),
        ("removed sweeps", rf"({_REMOVED}/\d+/[^/]+)(?:/history/\d+)?/(?:{'|'.join(OF_A_SWEEP)})", ""),
    )
]
_FOLDERS = re.compile(
    rf"{'|'.join(TOP)}|{_TRIAL}(/superseded(/\d+)?|/\.incoming(/superseded)?)?|{_STAGE_FOLDER}"
    rf"|methods/{_HASH}(/\w+)*|files/{_HASH}(/[^/]+)*"
    rf"|{_REMOVED}(/\d+(/[^/]+(/tensorboard(/[^/]+)?|(/history(/\d+)?)?(/figures)?))?)?"
    r"|sweeps/[^./][^/]*(/history(/\d+)?)?(/figures)?"
)
_FIRST = ("result.json", "manifest.json")
"""They say that the files beside them are there."""


class Entry(NamedTuple):
    path: str
    """From the store's root."""
    kind: str
    """One of `_KINDS`, or "folder", or "link" for a link in the place of a folder."""
    key: str
    """The files of one result, stage or copy share it. trials/ID/ is what a trial has beside its results."""

    @property
    def owner(self) -> str:
        """The path that a sweep would reserve it by."""
        return "/".join(self.path.split("/", 2)[:2])


def inventory(store: Store, folder: str) -> Iterator[Entry]:
    """Yield a folder's entries and then itself, in an order that is safe to remove them in.

    It follows no link.
    """
    if not _FOLDERS.fullmatch(folder):
        return
    if (store.root / folder).is_symlink():
        yield Entry(folder, "link", folder)
        return
    for entry in sorted(listing(f"{store.root}/{folder}"), key=lambda entry: entry.name not in _FIRST):
        path = f"{folder}/{entry.name}"
        if not entry.is_file(follow_symlinks=False):
            yield from inventory(store, path)
            continue
        for kind, pattern, key in _KINDS:
            if match := pattern.fullmatch(path):
                yield Entry(path, kind, match[1] + key)
                break
    yield Entry(folder, "folder", folder)


def listing(folder: str | os.PathLike[str]) -> list[os.DirEntry[str]]:
    """List a folder. Unlike `glob`, it does not take a folder that cannot be read for an empty one."""
    try:
        return list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}") from None

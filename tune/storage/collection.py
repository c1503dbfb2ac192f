"""Forgetting a sweep, and removing what no sweep needs."""

import errno
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from seqml.errors import InputError
from tune.storage import files
from tune.storage.inventory import REMOVED, TOP, Entry, inventory
from tune.storage.migrations.reservations import refuse_unreserved_sweeps
from tune.storage.needs import Keys, Needs
from tune.storage.reservations import store_lock
from tune.storage.result_file import RESULT
from tune.storage.store import Store
from tune.storage.versions import Version

WRITING_SECONDS = 3600
"""Where somebody may be writing, a partial file is a leftover once it is this old."""


@dataclass
class Garbage:
    entries: list[Entry] = field(default_factory=list)
    sizes: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """For each kind, the bytes under each key."""
    earlier: Counter[str] = field(default_factory=Counter)
    """The bytes that only earlier versions keep, under the first that does."""
    links: list[str] = field(default_factory=list)


def collect(store: Store, *, remove: bool, waiting: Callable[[], None]) -> Garbage:
    """Return what no sweep needs. Without `remove`, it writes nothing."""
    if not (store.root / "sweeps").is_dir():
        raise InputError(f"{store.root} is not a store: it has no folder sweeps. Name one with --out.")
    entries = (entry for top in TOP for entry in inventory(store, top))
    if not remove:
        return _garbage(store, Needs(store), entries)
    with _exclusive_lock(store, waiting):
        garbage = _garbage(store, Needs(store), entries)
        _remove(store, garbage.entries)
    return garbage


def collect_stages(store: Store, pins: dict[str, str]) -> None:
    """Remove those stages of these results that no sweep keeps."""
    if not any(store.root.glob("stages/*/*")):
        return
    results = filter(None, (store.trial(trial_id).result(pin) for trial_id, pin in pins.items()))
    keys = {key for file in results for key in Keys.of(store, file).stages}
    folders = {key.rpartition("/")[0] for key in keys}
    entries = [
        entry
        for folder in folders
        for entry in inventory(store, folder)
        if entry.key in keys or entry.key == folder
    ]
    if any(entry.kind == "stages" for entry in entries) and not (store.root / "stages").is_symlink():
        with _exclusive_lock(store, lambda: None):
            _remove(store, _garbage(store, Needs(store, keys), entries).entries)


def forget(version: Version, waiting: Callable[[], None]) -> Path:
    """Move its folder aside, to where this returns. `collect` removes it from there."""
    store, folder = version.store, version.folder
    if not folder.path.is_dir():
        folder.manifest()  # refuses a name that no sweep has
    with store_lock(store, exclusive=True, waiting=waiting), files.writing(folder.path):
        if version.number is None and files.is_locked(folder.path):
            raise InputError(f"The sweep {version.name!r} is running. Stop it first.")
        return folder.path.rename(files.next_folder(store.root / REMOVED) / version.name)


@contextmanager
def _exclusive_lock(store: Store, waiting: Callable[[], None]) -> Iterator[None]:
    """Lock the store, so that no sweep begins or reserves anything meanwhile."""
    with store_lock(store, exclusive=True, waiting=waiting):
        refuse_unreserved_sweeps(store.root)
        yield


def _garbage(store: Store, needs: Needs, entries: Iterable[Entry]) -> Garbage:
    garbage = Garbage()
    for entry in entries:
        live = entry.owner.startswith("sweeps/") and entry.owner != REMOVED
        busy = live or entry.owner in needs.reserved
        try:
            if entry.kind == "link":
                if not live:
                    garbage.links.append(entry.path)
            elif entry.kind == "folder":
                if not busy and entry.path not in TOP:
                    garbage.entries.append(entry)
            elif entry.kind == "leftovers":
                if not busy or time.time() - (store.root / entry.key).lstat().st_mtime > WRITING_SECONDS:
                    _add(store, garbage, entry)
            elif (keeper := needs.keeper(entry)) is None:
                _add(store, garbage, entry)
            elif keeper:
                garbage.earlier[keeper] += (store.root / entry.path).lstat().st_size
        except FileNotFoundError:  # its writer is done with it
            continue
    return garbage


def _add(store: Store, garbage: Garbage, entry: Entry) -> None:
    path = store.root / entry.path
    if entry.kind == "results" and path.name == RESULT:
        files.read(path)  # refuses a newer format
    garbage.sizes[entry.kind][entry.key] += path.lstat().st_size
    garbage.entries.append(entry)


def _remove(store: Store, entries: Iterable[Entry]) -> None:
    for entry in entries:
        path = store.root / entry.path
        try:
            path.rmdir() if entry.kind == "folder" else path.unlink()
        except OSError as error:
            # A folder goes only if it is empty by now.
            if entry.kind != "folder" and error.errno != errno.ENOENT:
                raise InputError(f"Cannot remove {path}: {error.strerror}") from None

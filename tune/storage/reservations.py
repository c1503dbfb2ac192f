"""How a sweep keeps `seqml gc` from what it is using and does not yet report.

A sweep reserves a path before it looks there, under the store's shared lock. gc reads the reservations and
removes files under the exclusive one. So a sweep finds a path as gc has left it, or else gc spares it.
"""

import fcntl
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from tune.storage import files
from tune.storage.store import Store
from tune.storage.sweep_folder import SweepFolder

LOCK = "gc.lock"
RESERVED = "reserved.log"
"""A path such as trials/ID or stages/KEY on each line."""


@contextmanager
def store_lock(
    store: Store, *, exclusive: bool = False, waiting: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Hold the store's lock.

    Its file is never removed. Other locks' files are, but only where no sweep has a reservation.
    """
    kind, access = (fcntl.LOCK_EX, os.O_RDWR) if exclusive else (fcntl.LOCK_SH, os.O_RDONLY)
    with ExitStack() as stack:
        with files.writing(store.root):
            store.root.mkdir(parents=True, exist_ok=True)
            lock = os.open(store.root / LOCK, access | os.O_CREAT, 0o666)
            stack.callback(os.close, lock)
            try:
                fcntl.flock(lock, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                waiting()
                fcntl.flock(lock, kind)
        yield


def reserved(folder: SweepFolder) -> list[str]:
    return (files.read_bytes(folder.path / RESERVED) or b"").decode(errors="replace").split()


def reserve(store: Store, folder: SweepFolder, paths: Iterable[str]) -> None:
    """Add these paths to the sweep's reservations."""
    with store_lock(store), files.writing(folder.path), (folder.path / RESERVED).open("a") as log:
        log.writelines(f"{path}\n" for path in paths)


def reserve_only(folder: SweepFolder, paths: Iterable[str]) -> None:
    """Replace the sweep's reservations.

    The caller holds the store's lock, unless all of them are reserved already.
    """
    if text := "".join(f"{path}\n" for path in dict.fromkeys(paths)):
        folder.write(RESERVED, text.encode())
    else:
        with files.writing(folder.path):
            (folder.path / RESERVED).unlink(missing_ok=True)

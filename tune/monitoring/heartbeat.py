"""What a running sweep tells others: a file that it keeps current, and a lock that shows it lives."""

import fcntl
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import Any, Self

from seqml.errors import InputError
from tune.records.jobs import Claim
from tune.storage import files
from tune.storage.sweep_folder import SweepFolder

POST_SECONDS = 1.0

HEARTBEAT = "status.json"
# Not the sweep's own lock: a reader who tried that one could make a starting sweep think it was running.
_LOCK = "status.lock"


class Heartbeat:
    def __init__(self, folder: SweepFolder, state: Callable[[], dict[str, Any]] = dict) -> None:
        """Prepare the heartbeat.

        `state` gives the running trials and the time left. It is called from another thread.
        """
        self._folder, self._state = folder, state
        self._claim: Claim | None = None
        self._who: dict[str, Any] = {"pid": os.getpid(), "host": socket.gethostname(), "started": time.time()}

    def __enter__(self) -> Self:
        with ExitStack() as stack, files.writing(self._folder.path):
            lock = stack.enter_context((self._folder.path / _LOCK).open("w"))
            stack.callback(self._remove_file)
            self._remove_file()  # that of a sweep that was killed
            fcntl.flock(lock, fcntl.LOCK_EX)
            leaving = threading.Event()
            poster = threading.Thread(target=self._post, args=(leaving,), daemon=True)
            poster.start()
            stack.callback(poster.join)
            stack.callback(leaving.set)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def claim(self, claim: Claim) -> list[Claim]:
        """Post the claim.

        Return the claims of the store's running sweeps on that cluster, the oldest first.
        """
        self._claim = claim
        claims = [(self._who["started"], self._folder.path.name, claim)]
        for path in self._folder.path.parent.glob(f"*/{HEARTBEAT}"):
            with suppress(InputError):
                heartbeat = path.parent != self._folder.path and read_heartbeat(SweepFolder(path.parent))
                if heartbeat and (theirs := heartbeat.get("claim")) and theirs["cluster"] == claim.cluster:
                    claims.append((heartbeat["started"], path.parent.name, Claim(**theirs)))
        return [posted for *_, posted in sorted(claims)]

    def _post(self, leaving: threading.Event) -> None:
        while True:
            claim = self._claim and asdict(self._claim)
            with suppress(InputError):  # a full disk is reported when a result meets it
                self._folder.write(HEARTBEAT, files.encode(self._who | self._state() | {"claim": claim}))
            if leaving.wait(POST_SECONDS):
                return

    def _remove_file(self) -> None:
        with suppress(OSError):
            (self._folder.path / HEARTBEAT).unlink()


def read_heartbeat(folder: SweepFolder) -> dict[str, Any] | None:
    """Return the controller's heartbeat: None without a controller, and empty until it has posted."""
    try:
        with (folder.path / _LOCK).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return files.read(folder.path / HEARTBEAT) or {}
    except FileNotFoundError:
        pass
    except OSError as error:
        raise InputError(f"Cannot read {folder.path / _LOCK}: {error.strerror}") from None
    return None

"""How a controller, or the service, talks with its driver process: one asks, and the other answers."""

import hashlib
import pickle
import socket
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from seqml.plugins.assets import Asset
from seqml.runtime.identity import code_hash
from seqml.runtime.result import Checkpoint
from seqml.runtime.stages import StoredStages
from tune.execution.ray.resources import Allocation


@dataclass(frozen=True)
class JobMessage:
    """A job as it travels. The numbers stand for objects that the controller holds."""

    job: int
    call: bytes
    """The pickled (config, seed, pilot). Only the trial's process opens it, and so loads a method's code."""
    datasets: dict[str, int]
    assets: dict[Asset, int]
    allocation: Allocation
    checkpoint_seconds: float
    checkpoint: Checkpoint | None
    time_limit: float | None
    stall_seconds: float
    shares_process: bool
    """Whether it leaves its process as it found it, and so may run in one with others that do."""
    stages: StoredStages


@cache
def installation() -> str:
    """A hash of all our code that a worker runs, which must be the controller's."""
    tune = Path(__file__).parents[2]
    paths = sorted(path for package in ("execution", "records") for path in (tune / package).rglob("*.py"))
    sources = "".join(path.read_text("utf-8") for path in paths)
    return hashlib.sha256((code_hash() + sources).encode()).hexdigest()[:16]


class Closed(Exception):
    """The process at the other end has gone."""


class Channel:
    """Python objects over a socket pair that only our two processes hold."""

    def __init__(self, end: socket.socket) -> None:
        self._end = end
        self._incoming = end.makefile("rb")
        # Unbuffered and by protocol 5, so that an array goes from its pages to the socket with no copy.
        self.write = end.sendall

    def send(self, message: object) -> None:
        try:
            pickle.dump(message, self, protocol=5)
        except ConnectionError as error:
            raise Closed from error

    def receive(self) -> Any:
        try:
            return pickle.load(self._incoming)
        except (ConnectionError, EOFError, pickle.UnpicklingError) as error:
            raise Closed from error

    def ask(self, question: str, *arguments: object) -> Any:
        """Call the method of this name at the other end, which is a `Relay` or the service's `Jobs`."""
        self.send((question, arguments))
        return self.receive()

    def close(self) -> None:
        self._incoming.close()
        self._end.close()

"""Sends Python objects to another of our processes, without copying their large parts."""

import io
import mmap
import pickle
import shutil
import socket
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

LARGE = 2**16
"""Bytes of this length lie beside a parcel's pickle."""

HUGE = 2**25
"""A message beyond this can `spill` into a temporary file, and then takes no private memory."""


@dataclass(frozen=True)
class Parcel:
    """A pickle whose large buffers travel beside it, uncopied. Only its last receiver opens it."""

    pickled: bytes
    parts: list[np.ndarray]

    @classmethod
    def of(cls, value: object) -> Self:
        pickler = _Pickler(file := io.BytesIO())
        pickler.dump(value)
        return cls(file.getvalue(), pickler.parts)

    @property
    def is_large(self) -> bool:
        return bool(self.parts) or len(self.pickled) >= LARGE

    def open(self, kind: Callable[[Any], object] = memoryview) -> Any:
        """Return the value, with its large bytes as this `kind`."""
        return _Unpickler(self.pickled, list(map(kind, self.parts))).load()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.parts: list[np.ndarray] = []

    def persistent_id(self, value: object) -> int | None:
        if isinstance(value, memoryview) or (type(value) is bytes and len(value) >= LARGE):
            self.parts.append(np.frombuffer(value, np.uint8))
            return len(self.parts) - 1
        return None


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, parts: list[object]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._parts = parts

    def persistent_load(self, number: int) -> object:
        return self._parts[number]


Ticket = Parcel | str
"""A small parcel itself, or the name by which a large one is fetched from its worker's node."""


class Closed(Exception):
    """The process at the other end has gone."""


class Channel:
    """One end of a socket pair. It reads nothing ahead, so it can be waited on."""

    def __init__(self, end: socket.socket) -> None:
        self._end = end
        self.fileno, self.close = end.fileno, end.close

    def send(self, message: object) -> None:
        arrays: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(message, protocol=5, buffer_callback=arrays.append)
        head = pickle.dumps((pickled, [len(array.raw()) for array in arrays]))
        try:
            self._end.sendall(len(head).to_bytes(8) + head)
            for array in arrays:
                self._end.sendall(array.raw())
        except ConnectionError as error:
            raise Closed from error

    def receive(self, *, spill: bool = False) -> Any:
        pickled, sizes = pickle.loads(self._read(int.from_bytes(self._read(8))))
        block, arrays = self._read(sum(sizes), spill), []
        for size in sizes:
            arrays.append(block[:size])
            block = block[size:]
        return pickle.loads(pickled, buffers=arrays)

    def _read(self, size: int, spill: bool = False) -> memoryview:
        if spill and HUGE < size < shutil.disk_usage(tempfile.gettempdir()).free / 4:
            with tempfile.TemporaryFile() as file:
                file.truncate(size)
                block = rest = memoryview(mmap.mmap(file.fileno(), size))
        else:
            block = rest = np.empty(size, np.uint8).data
        try:
            while rest:
                if not (count := self._end.recv_into(rest)):
                    raise Closed
                rest = rest[count:]
        except ConnectionError as error:
            raise Closed from error
        return block

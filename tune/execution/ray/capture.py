"""Collects what a child process prints, from Python, native code and the programs that it starts."""

import codecs
import ctypes
import io
import multiprocessing
import os
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from tune.records.excerpt import Excerpt

LARGEST_PIPE = 2**20
UNBUFFERED = 2
"""C's _IONBF."""


class Capture:
    """The parent's side. The child is given `writer`, for `redirect`."""

    def __init__(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self._unsent = Excerpt()
        self._reader, self.writer = multiprocessing.Pipe(duplex=False)
        self.fileno = self._reader.fileno
        os.set_blocking(self.fileno(), False)

    def read(self, *, final: bool = False) -> None:
        """Empty the pipe, without waiting."""
        try:
            content = os.read(self.fileno(), LARGEST_PIPE)
        except BlockingIOError:
            content = b""
        self._unsent = self._unsent.plus(self._decoder.decode(content, final))

    def take(self) -> Excerpt | None:
        """Return what was read and not taken before."""
        unsent, self._unsent = self._unsent, Excerpt()
        return unsent if unsent.head else None


def redirect(writer: Connection) -> None:
    """Send this process's output there. Nothing is buffered, since a crash would lose the last words."""
    libc = ctypes.CDLL(None)
    with suppress(ValueError):  # a C library that has another name for it
        libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, UNBUFFERED, ctypes.c_size_t(0))
    for name, number in (("stdout", 1), ("stderr", 2)):
        os.dup2(writer.fileno(), number)
        raw = io.FileIO(number, "w", closefd=False)
        setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True))

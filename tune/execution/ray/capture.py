"""Collects what a forked process prints, from Python, native code and the programs that it starts."""

import codecs
import ctypes
import io
import os
import sys
import threading
from contextlib import suppress

from tune.records.excerpt import Excerpt

LARGEST_PIPE = 2**20
UNBUFFERED = 2
"""C's _IONBF."""


class Capture:
    """A pipe, to be made before the fork. One thread may `read` while another calls `take`."""

    def __init__(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self._unsent = Excerpt()
        self._lock = threading.Lock()
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._reader, False)

    def fileno(self) -> int:
        return self._reader

    def redirect(self) -> None:
        """In the child. Nothing is buffered, since a crash or a kill would lose the last words."""
        libc = ctypes.CDLL(None)
        with suppress(ValueError):  # a C library that has another name for it
            libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, UNBUFFERED, ctypes.c_size_t(0))
        for name, number in (("stdout", 1), ("stderr", 2)):
            os.dup2(self._writer, number)
            raw = io.FileIO(number, "w", closefd=False)
            setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True))

    def read(self, *, final: bool = False) -> None:
        """Empty the pipe, without waiting."""
        try:
            content = os.read(self._reader, LARGEST_PIPE)
        except BlockingIOError:
            content = b""
        with self._lock:
            self._unsent = self._unsent.plus(self._decoder.decode(content, final))

    def take(self) -> Excerpt | None:
        """What was read and not taken before."""
        with self._lock:
            unsent, self._unsent = self._unsent, Excerpt()
        return unsent if unsent.head else None

    def close(self) -> None:
        self.read(final=True)
        os.close(self._reader)
        os.close(self._writer)

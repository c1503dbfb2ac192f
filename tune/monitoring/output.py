"""Standard output and error whose reader may go: a terminal that closes, or a pipe into `head`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO


class GuardedStream:
    """A stream that drops its output once writing has failed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            return self._stream.write(text)
        except OSError:
            discard(self._stream)
            return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError:
            discard(self._stream)


def discard(stream: TextIO) -> None:
    """Point the stream at the null device.

    Python would fail on its buffer at exit, and change the exit code.
    """
    with suppress(OSError), open(os.devnull, "wb") as null:  # noqa: PTH123
        os.dup2(null.fileno(), stream.fileno())


@contextmanager
def ignore_broken_pipe(name: str) -> Iterator[None]:
    """Ignore any failure to write to `sys.stdout` or `sys.stderr`, whichever is named."""
    stream = getattr(sys, name)
    guarded = stream and GuardedStream(stream)
    setattr(sys, name, guarded)
    try:
        yield
    finally:
        setattr(sys, name, stream)
        if guarded:
            guarded.flush()

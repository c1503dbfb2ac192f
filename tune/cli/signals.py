"""Ctrl-C and SIGTERM both unwind the command, and give the exit codes that a shell expects."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer


class Terminated(BaseException):
    """SIGTERM arrived."""


def _terminate(*_: object) -> None:
    raise Terminated


@contextmanager
def interruptible(message: str) -> Iterator[None]:
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except (KeyboardInterrupt, Terminated) as stop:
        print(message, file=sys.stderr)
        raise typer.Exit(128 + (signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT)) from None
    finally:
        signal.signal(signal.SIGTERM, previous)

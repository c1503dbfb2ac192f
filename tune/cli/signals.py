"""Signals that unwind a command, and give the exit codes that a shell expects."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from tune.execution import pause

HANGUP_SECONDS = 2.0
"""A terminal that closes may send SIGHUP several times, up to this long before or after it has gone."""


class Terminated(BaseException):
    """A signal's arrival. The argument is its number."""


def _terminate(number: int, _frame: object) -> None:
    raise Terminated(number)


@contextmanager
def interruptible(message: str) -> Iterator[None]:
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except (KeyboardInterrupt, Terminated) as stop:
        print(message, file=sys.stderr)
        raise typer.Exit(128 + (stop.args[0] if isinstance(stop, Terminated) else signal.SIGINT)) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def pausable() -> Iterator[None]:
    """Let SIGUSR1 pause the sweep, which then unwinds `interruptible`."""
    previous = signal.signal(signal.SIGUSR1, lambda *_: pause.requested.set())
    try:
        yield
    except pause.Paused:
        raise Terminated(signal.SIGUSR1) from None
    finally:
        signal.signal(signal.SIGUSR1, previous)
        pause.requested.clear()


@contextmanager
def ignore_hangup() -> Iterator[None]:
    """Ignore the SIGHUP of a terminal that closes. Any other unwinds `interruptible`, except under nohup."""
    attached, gone_at = _has_terminal(), None

    def hang_up(number: int, frame: object) -> None:
        nonlocal gone_at
        if attached and gone_at is None and _wait_for_terminal_to_close():
            gone_at = time.monotonic()
        if gone_at is None or time.monotonic() - gone_at > HANGUP_SECONDS:
            _terminate(number, frame)

    previous = signal.getsignal(signal.SIGHUP)
    if previous != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, hang_up)
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, previous)


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _wait_for_terminal_to_close() -> bool:
    deadline = time.monotonic() + HANGUP_SECONDS
    while _has_terminal():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True

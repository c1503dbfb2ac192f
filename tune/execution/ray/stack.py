"""Finds out where a child process is, even if it hangs in native code or has crashed."""

import faulthandler
import multiprocessing
import os
import re
import signal
from contextlib import suppress
from multiprocessing.connection import Connection
from traceback import StackSummary

QUERY = signal.SIGURG
"""A process that is not yet ready for this signal ignores it."""

ANSWER_SECONDS = 2.0
SILENCE_SECONDS = 0.2
"""A dump has no closing mark, so it counts as whole after this silence."""


class Stack:
    """A pipe for faulthandler's dumps. The child is given `writer`, for `register`."""

    def __init__(self) -> None:
        self._reader, self.writer = multiprocessing.Pipe(duplex=False)

    def ask(self, pid: int) -> StackSummary:
        with suppress(ProcessLookupError):
            os.kill(pid, QUERY)
        return self.read(ANSWER_SECONDS)

    def read(self, seconds: float = 0.0) -> StackSummary:
        """The frames that the child has dumped, outermost first, without those that it inherited."""
        dump = b""
        while self._reader.poll(SILENCE_SECONDS if dump else seconds):
            dump += os.read(self._reader.fileno(), 2**16)
        trial = re.split(r'  File ".*/multiprocessing/process\.py"', dump.decode(errors="replace"))[0]
        frames = re.findall(r'File "(.*)", line (\d+) in (.*)', trial)
        return StackSummary.from_list([(file, int(line), name, None) for file, line, name in frames[::-1]])


def register(writer: Connection) -> None:
    """Dump this process's stack there when it is asked for, and on a crash."""
    faulthandler.register(QUERY, writer.fileno(), all_threads=False)
    faulthandler.enable(writer.fileno(), all_threads=False)

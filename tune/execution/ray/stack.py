"""Finds out where a forked process is, even if it hangs in native code or has crashed."""

import faulthandler
import os
import re
import select
import signal
from contextlib import suppress
from traceback import StackSummary

QUERY = signal.SIGURG
"""A process that is not yet ready for this signal ignores it."""

ANSWER_SECONDS = 2.0
PAUSE_SECONDS = 0.2
"""A dump has no closing mark, so it counts as whole after this silence."""


class Stack:
    """A pipe for faulthandler's dumps. Make it before the fork."""

    def __init__(self) -> None:
        self._reader, self._writer = os.pipe()

    def offer(self) -> None:
        """In the child: dump when asked, and on a crash."""
        faulthandler.register(QUERY, self._writer, all_threads=False)
        faulthandler.enable(self._writer, all_threads=False)

    def ask(self, pid: int) -> StackSummary:
        with suppress(ProcessLookupError):
            os.kill(pid, QUERY)
        return self.read(ANSWER_SECONDS)

    def read(self, seconds: float = 0.0) -> StackSummary:
        """The frames that the child has dumped, outermost first, without those that it inherited."""
        dump, poll = b"", select.poll()
        poll.register(self._reader, select.POLLIN)
        while poll.poll(1000 * (PAUSE_SECONDS if dump else seconds)):
            dump += os.read(self._reader, 2**16)
        own = re.split(r'  File ".*/multiprocessing/process\.py"', dump.decode(errors="replace"))[0]
        frames = re.findall(r'File "(.*)", line (\d+) in (.*)', own)
        return StackSummary.from_list([(file, int(line), name, None) for file, line, name in frames[::-1]])

    def close(self) -> None:
        os.close(self._reader)
        os.close(self._writer)

"""One attempt at a trial, as its worker sees it: gives the job to a forked process, and listens."""

import signal
import time
from collections import deque
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from traceback import StackSummary
from typing import Any

from seqml.runtime.curve_points import Point
from tune.execution.ray import trial_process
from tune.execution.ray.channel import JobMessage
from tune.execution.ray.fork import Fork
from tune.execution.ray.stalls import StallDetector

POLL_SECONDS = 0.2

GRACE_SECONDS = 0.5
"""A dead child is reported this late. If its worker or node is dying too, Ray then names the cause."""

SHORT_SECONDS = 2.0
"""A new process costs some 40 ms, which only a trial this short feels. A longer one gives its memory back."""

Report = tuple[Any, ...]
"""The name of a method of `Relay`, and its arguments after the job's number."""


class Attempt:
    """One thread calls `run`, while another may collect the news."""

    def __init__(self) -> None:
        self.progress: Report = ("progressed", 0.0, 0.0)
        self._notices: deque[Report] = deque()
        self._unsent: deque[Report] = deque(maxlen=1)
        self._points: deque[Point] = deque()
        self._fork: Fork | None = None
        self._abandoned = False

    def pause(self) -> None:
        if self._fork:
            self._fork.pause()

    def abandon(self) -> None:
        """If it still runs, its process is ended."""
        self._abandoned = True

    def news(self, *, finished: bool) -> list[Report]:
        """What was not collected before. A result makes the checkpoint and the curves' points needless."""
        queues = [self._notices] if finished else [self._notices, self._unsent]
        news = [queue.popleft() for queue in queues for _ in range(len(queue))]
        if self._points and not finished:
            news.append(("logged", [self._points.popleft() for _ in range(len(self._points))]))
        if self._fork and (output := self._fork.capture.take()):
            news.append(("printed", output))
        return news

    def run(self, message: JobMessage, fork: Fork) -> tuple[Report, Fork | None]:
        """How it ended, and the process if that may take another job. Otherwise it has gone by then."""
        self._fork, start = fork, time.monotonic()
        try:
            with suppress(ConnectionError):  # it has died already
                fork.pipe.send(message)
            ending = self._listen(message, fork)
        except BaseException:
            fork.end()
            raise
        short = time.monotonic() - start < SHORT_SECONDS
        if ending and ending[0] == "finished" and message.shares_process and short:
            fork.capture.read(final=True)
            return ending, fork
        frames = fork.end()
        if not ending:
            time.sleep(GRACE_SECONDS)
            ending = "lost", _traceback(frames, _obituary(fork.process.exitcode or 0))
        return ending, None

    def _listen(self, message: JobMessage, fork: Fork) -> Report | None:
        """None if the process dies."""
        process, pipe, stack, capture = fork.process, fork.pipe, fork.stack, fork.capture
        assert process.pid
        start = time.monotonic()
        detector, fraction, has_stalled = StallDetector(start, message.stall_seconds), 0.0, False
        while not self._abandoned:
            ready = wait([pipe, capture.fileno()], POLL_SECONDS)
            if capture.fileno() in ready:
                capture.read()
            if pipe in ready:
                try:
                    kind, value = pipe.recv()
                except (EOFError, OSError):
                    return None
                match kind:
                    case "progressed":
                        fraction = value
                        detector.beat(time.monotonic())
                    case "saved":
                        self._unsent.append((kind, trial_process.Sealed(value)))
                    case "staged":
                        self._notices.append((kind, trial_process.Sealed(value)))
                    case "logged":
                        self._points.extend(value)
                    case "warned":
                        self._notices.append((kind, value))
                    case "finished":
                        return kind, trial_process.Sealed(value)
                    case "paused":
                        return (kind,)
                    case "failed" | "crowded" | "unusable":
                        return kind, *value
            elif not process.is_alive() and not pipe.poll():  # its own children may keep the pipe open
                return None
            now = time.monotonic()
            if message.time_limit and now - start > message.time_limit:
                error = f"it ran past resources.time_limit ({message.time_limit:,.12g} s)"
                return "failed", error, _traceback(stack.ask(process.pid), error)
            stalled = detector.stalled(now)
            if stalled and not has_stalled:
                has_stalled = True
                self._notices.append(("stalled", stalled, _innermost(stack.ask(process.pid))))
            self.progress = "progressed", fraction, stalled
        return "lost", "It was abandoned"


def _obituary(code: int) -> str:
    if code < 0:
        return f"The trial's process died of signal {-code} ({signal.strsignal(-code)})"
    return f"The trial's process exited with code {code}"


def _traceback(frames: StackSummary, last_line: str) -> str:
    heading = "Traceback (most recent call last):\n" if frames else ""
    return "".join([heading, *frames.format(), last_line, "\n"])


def _innermost(frames: StackSummary) -> str:
    places = [f"{frame.name} ({Path(frame.filename).name}:{frame.lineno})" for frame in frames[::-1]]
    return ", called from ".join(places[:3])

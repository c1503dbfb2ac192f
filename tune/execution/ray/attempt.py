"""One attempt at a trial, as its worker sees it: forks a process for it, listens, and ends that process."""

import mmap
import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Mapping
from contextlib import closing, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from traceback import StackSummary
from typing import Any

from seqml.curve_points import Point
from seqml.data.dataset import Dataset
from seqml.result import Checkpoint
from tune.execution.ray import trial_process
from tune.execution.ray.capture import Capture
from tune.execution.ray.channel import JobMessage
from tune.execution.ray.stack import Stack
from tune.execution.ray.stalls import StallDetector

POLL_SECONDS = 0.2

GRACE_SECONDS = 0.5
"""A dead child is reported this late. If its worker or node is dying too, Ray then names the cause."""

Report = tuple[Any, ...]
"""The name of a method of `Relay`, and its arguments after the job's number."""


class Attempt:
    """One thread calls `run`, while another may collect the news."""

    def __init__(self) -> None:
        self.progress: Report = ("progressed", 0.0, 0.0)
        self._notices: deque[Report] = deque()
        self._unsent: deque[Report] = deque(maxlen=1)
        self._points: deque[Point] = deque()
        self._capture = Capture()
        self._abandoned = False
        self._pause = mmap.mmap(-1, 1)  # a flag that the forked process shares

    def pause(self) -> None:
        """It saves itself after its current step, and ends."""
        self._pause[0] = 1

    def pausing(self) -> bool:
        return bool(self._pause[0])

    def abandon(self) -> None:
        """If it still runs, its process is ended."""
        self._abandoned = True

    def news(self, *, finished: bool) -> list[Report]:
        """What was not collected before. A result makes the checkpoint and the curves' points needless."""
        queues = [self._notices] if finished else [self._notices, self._unsent]
        news = [queue.popleft() for queue in queues for _ in range(len(queue))]
        if self._points and not finished:
            news.append(("logged", [self._points.popleft() for _ in range(len(self._points))]))
        if output := self._capture.take():
            news.append(("printed", output))
        return news

    def run(self, message: JobMessage, datasets: Mapping[str, Dataset], last: Checkpoint | None) -> Report:
        """How it ended. By then the trial's process has gone, with all that it started."""
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe(duplex=False)
        with ours, theirs, closing(Stack()) as stack, closing(self._capture.open()) as capture:
            process = context.Process(
                target=trial_process.main,
                args=(message, datasets, last, theirs, stack, capture, self.pausing),
            )
            process.start()
            theirs.close()
            try:
                ending = self._listen(message, process, ours, stack)
            finally:
                _end(process)
            if ending:
                return ending
            time.sleep(GRACE_SECONDS)
            return "lost", _traceback(stack.read(), _obituary(process.exitcode or 0))

    def _listen(
        self, message: JobMessage, process: BaseProcess, pipe: Connection, stack: Stack
    ) -> Report | None:
        """None if the process dies."""
        assert process.pid
        start = time.monotonic()
        detector, fraction, has_stalled = StallDetector(start, message.stall_seconds), 0.0, False
        while not self._abandoned:
            ready = wait([pipe, self._capture.fileno()], POLL_SECONDS)
            if self._capture.fileno() in ready:
                self._capture.read()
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
                    case "logged":
                        self._points.extend(value)
                    case "warned":
                        self._notices.append((kind, value))
                    case "finished":
                        return kind, trial_process.Sealed(value)
                    case "paused":
                        return (kind,)
                    case "failed":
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


def _end(process: BaseProcess) -> None:
    assert process.pid
    process.kill()
    with suppress(OSError):  # it had no group yet, or nobody is left in it
        os.killpg(process.pid, signal.SIGKILL)
    process.join()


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

"""The actor: starts a process for each trial, watches it, and reports about once a second.

It loads torch, but never opens a job, computes or uses a GPU, so that every trial starts from the same state.
Only an actor imports Ray here.
"""

import hashlib
import math
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from multiprocessing.connection import wait
from pathlib import Path
from traceback import StackSummary
from typing import Any

from seqml.runtime.identity import code_hash
from tune.execution.openmp import limit_spinning
from tune.execution.ray import trial_process
from tune.execution.ray.capture import Capture
from tune.execution.ray.channel import Channel, Closed, Parcel
from tune.execution.ray.imports import without_gc
from tune.execution.ray.stack import Stack
from tune.execution.ray.stalls import StallDetector
from tune.execution.ray.trial_process import Assignment

POLL_SECONDS = 0.2

GRACE_SECONDS = 0.5
"""A dead child is reported this late. If its worker or node is dying too, Ray then names the cause."""

ENDINGS = ("finished", "failed", "paused", "crowded", "unusable", "crashed")

Event = tuple[Any, ...]
"""A kind, for which the dispatcher has a method, and that method's last arguments."""


@cache
def installation() -> str:
    """Return a hash of all our code that a worker runs, which must be the sweep's."""
    tune = Path(__file__).parents[2]
    paths = sorted(path for package in ("execution", "records") for path in (tune / package).rglob("*.py"))
    sources = "".join(path.read_text("utf-8") for path in paths)
    return hashlib.sha256((code_hash() + sources).encode()).hexdigest()[:16]


def start_method() -> str:
    """Return how a trial's process starts. On macOS a forked one aborts when torch starts Metal."""
    return os.environ.get("SEQML_START_METHOD") or ("fork" if sys.platform == "linux" else "spawn")


class Worker:
    """`pause` and `abandon` may be called while `follow` runs."""

    def __init__(self) -> None:
        if home := os.environ.get("SEQML_HOME"):  # Its Ray was started with another.
            os.environ["HOME"] = home
        limit_spinning()
        if start_method() == "fork":
            with without_gc():
                trial_process.preload()
        self._trial: Trial

    def introduce(self) -> list[Event]:
        import ray

        name = f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"
        return [("ready", ray.get_runtime_context().get_node_id(), name, installation())]

    def live(self) -> None:
        """Never return, so that this call fails when the worker dies, even if that is idle."""
        threading.Event().wait()

    def start(self, assignment: Assignment, job: Parcel, inputs: Mapping[str, Any]) -> None:
        """Begin a trial. It is apart from `follow`, since Ray holds a call's arguments until it ends."""
        import ray

        self._trial = Trial(assignment, {name: ray.get(reference) for name, reference in inputs.items()})
        with suppress(Closed):  # It has died already.
            self._trial.channel.send(job)

    def follow(self, _started: None) -> Iterator[list[Event]]:
        """Yield the trial's events. A large parcel among them stays on this node until the sweep fetches it."""
        import ray

        def left_here(value: object) -> object:
            return ray.put(value) if isinstance(value, Parcel) and value.is_large else value

        for events in self._trial.watch():
            yield [tuple(map(left_here, event)) for event in events]

    def pause(self) -> None:
        """Have the trial save itself after its current step, and end."""
        with suppress(Closed, OSError):
            self._trial.channel.send("pause")

    def abandon(self) -> list[Event]:
        self._trial.end()
        return self.introduce()


class Trial:
    """A worker's hold on a trial's process. A forked one reads its data sets where they lie."""

    def __init__(self, assignment: Assignment, inputs: Mapping[str, Any]) -> None:
        self._assignment = assignment
        self._inputs = inputs  # The object store keeps them in place only while the worker holds them.
        self._stack, self._capture = Stack(), Capture()
        self._folder = Path(tempfile.mkdtemp(prefix="seqml-", dir=os.environ.get("SEQML_SCRATCH")))
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours)
        with theirs:
            self._process = multiprocessing.get_context(start_method()).Process(  # type: ignore[attr-defined]
                target=trial_process.main,
                args=(assignment, inputs, self._folder, theirs, self._stack.writer, self._capture.writer),
            )
            self._process.start()

    def watch(self) -> Iterator[list[Event]]:
        """Yield a report at each whole second, so that all workers' arrive together, and one at the end."""
        limit, began = self._assignment.time_limit, time.monotonic()
        detector = StallDetector(began, self._assignment.stall_seconds)
        events: list[Event] = []
        fraction, has_stalled, due = 0.0, False, math.ceil(time.time())
        while True:
            event = self._next_event(min(POLL_SECONDS, due - time.time()))
            now = time.monotonic()
            if event and event[0] in ENDINGS:
                break
            if event and event[0] == "progressed":
                fraction = event[1]
                detector.beat(now)
            elif event and event[0] == "saved":
                events = [*(other for other in events if other[0] != "saved"), event]
            elif event:
                events.append(event)
            if limit and now - began > limit:
                error = f"it ran past resources.time_limit ({limit:,.12g} s)"
                event = "failed", error, _traceback(self._stack.ask(self._process.pid), error)
                break
            if (stalled := detector.stalled(now)) and not has_stalled:
                has_stalled = True
                events.append(("stalled", stalled, _innermost(self._stack.ask(self._process.pid))))
            if not 0 < due - time.time() <= 1:
                yield [*events, *self._printed(), ("progressed", fraction, stalled)]
                events, due = [], math.ceil(time.time())
        self.end()
        if event[0] == "finished":  # The result has all that they say.
            events = [other for other in events if other[0] not in ("saved", "logged")]
        elif event[0] == "crashed":
            time.sleep(GRACE_SECONDS)
            code = self._process.exitcode
            event = "crashed", _traceback(self._stack.read(), _obituary(code)), code == -signal.SIGKILL
        yield [*events, *self._printed(), event]

    def end(self) -> None:
        """End the process, with all that it started."""
        self._process.kill()
        with suppress(OSError):  # It had no group yet, or nobody is left in it.
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.join()
        self._capture.read(final=True)
        self.channel.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _next_event(self, seconds: float) -> Event | None:
        alive = self._process.is_alive()  # Its own children may keep the channel open.
        ready = wait([self.channel.fileno(), self._capture.fileno()], max(0, seconds))
        if self._capture.fileno() in ready:
            self._capture.read()
        if self.channel.fileno() in ready:
            with suppress(Closed):
                return self.channel.receive()
        elif alive:
            return None
        return ("crashed",)

    def _printed(self) -> list[Event]:
        return [("printed", output)] if (output := self._capture.take()) else []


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

"""The actor: starts a process for each trial, watches it, and reports about once a second.

It loads torch, but never opens a job, computes or uses a GPU, so that every trial starts from the same state.
Ray is imported inside its methods, since the sweep's process imports this module too.
"""

import hashlib
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from concurrent import futures
from contextlib import suppress
from functools import cache
from multiprocessing.connection import wait
from pathlib import Path
from traceback import StackSummary
from typing import Any
from uuid import uuid4

from seqml.runtime.identity import code_hash
from tune.execution.garbage import without_gc
from tune.execution.openmp import limit_spinning
from tune.execution.ray import trial_process
from tune.execution.ray.capture import Capture
from tune.execution.ray.channel import Channel, Closed, Parcel
from tune.execution.ray.stack import Stack
from tune.execution.ray.stalls import StallDetector
from tune.execution.ray.trial_process import Assignment

POLL_SECONDS = 0.2

GRACE_SECONDS = 0.5
"""A dead child is reported this late. If its worker or node is dying too, Ray then names the cause."""

ENDINGS = ("finished", "failed", "paused", "crowded", "unusable", "crashed")

Event = tuple[Any, ...]
"""A kind, for which the dispatcher has a method, and that method's last arguments."""

_WATCHER = futures.ThreadPoolExecutor(1)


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
    """Runs one trial at a time. It reports only when asked, so that no reports pile up."""

    def __init__(self) -> None:
        if home := os.environ.get("SEQML_HOME"):  # Its Ray was started with another.
            os.environ["HOME"] = home
        limit_spinning()
        if start_method() == "fork":
            with without_gc():
                trial_process.preload()
        self._trial: Trial

    def ready(self) -> list[Event]:
        import ray

        name = f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"
        return [("ready", ray.get_runtime_context().get_node_id(), name, installation())]

    def wait_forever(self) -> None:
        """Never return, so that this call fails when the worker dies, even if that is idle."""
        threading.Event().wait()

    def ping(self) -> None:
        """Show that the worker lives. Its next trial waits for this, and is not blamed if it fails."""

    def start(
        self, _ping: None, assignment: Assignment, job: Parcel, inputs: Mapping[str, Any]
    ) -> list[Event]:
        """Begin a trial, and return its first report. Ray holds a call's arguments until the call ends."""
        import ray

        self._trial = Trial(assignment, job, {name: ray.get(reference) for name, reference in inputs.items()})
        return self.report()

    def report(self, seconds: int = 1) -> list[Event]:
        """Return the trial's news. A large parcel stays on this node until the sweep fetches it."""
        import ray

        def put_if_large(value: object) -> object:
            return ray.put(value) if isinstance(value, Parcel) and value.is_large else value

        return [tuple(map(put_if_large, event)) for event in self._trial.report(seconds)]

    def pause(self) -> None:
        """Have the trial save itself after its current step, and end."""
        self._trial.pause()

    def cancel(self) -> list[Event]:
        self._trial.cancel()
        return self.ready()


class Trial:
    """Starts a trial's process, and watches it from a thread."""

    def __init__(self, assignment: Assignment, job: Parcel, inputs: Mapping[str, Any]) -> None:
        self._inputs = inputs  # The object store keeps them in place only while the worker holds them.
        self._stack, self._capture = Stack(), Capture()
        self._folder = Path(os.environ.get("SEQML_SCRATCH") or tempfile.gettempdir(), f"seqml-{uuid4().hex}")
        self._events: list[Event] = []
        self._progress: Event = "progressed", 0.0, 0.0
        self._lock, self._is_pausing = threading.Lock(), False
        # A forked process reads the inputs where they lie, and a spawned one is sent a copy.
        inherited, sent = (inputs, {}) if start_method() == "fork" else ({}, inputs)
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        with theirs:
            self._process = multiprocessing.get_context(start_method()).Process(  # type: ignore[attr-defined]
                target=trial_process.main,
                args=(assignment, inherited, self._folder, theirs, self._stack.writer, self._capture.writer),
            )
            self._process.start()
        with suppress(Closed):  # It has died already.
            self._channel.send((job, sent))
        self._ending = _WATCHER.submit(self._watch, assignment)

    def report(self, seconds: int) -> list[Event]:
        """Wait for the end, or for a multiple of `seconds` on the clock, so that workers report together."""
        has_ended = futures.wait([self._ending], seconds - time.time() % seconds).done
        last = self._ending.result() if has_ended else self._progress
        with self._lock:
            events, self._events, output = self._events, [], self._capture.take()
        if last[0] == "finished":  # The result has all that they say.
            events = [event for event in events if event[0] not in ("saved", "logged")]
        return [*events, ("printed", output), last] if output else [*events, last]

    def pause(self) -> None:
        if not self._is_pausing:
            self._is_pausing = True
            with suppress(Closed, OSError):
                self._channel.send("pause")

    def cancel(self) -> None:
        self._process.kill()
        futures.wait([self._ending])

    def _watch(self, assignment: Assignment) -> Event:
        """Return how the trial ended, once its process has gone with all that it started."""
        try:
            ending = self._listen(assignment)
        finally:
            self._process.kill()
            with suppress(OSError):  # It had no group yet, or nobody is left in it.
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.join()
            self._channel.close()
            shutil.rmtree(self._folder, ignore_errors=True)
        with self._lock:
            self._capture.read(final=True)
        if ending[0] != "crashed":
            return ending
        time.sleep(GRACE_SECONDS)
        code = self._process.exitcode
        return "crashed", _traceback(self._stack.read(), _exit_message(code)), code == -signal.SIGKILL

    def _listen(self, assignment: Assignment) -> Event:
        limit, began = assignment.time_limit, time.monotonic()
        detector, fraction, has_stalled = StallDetector(began, assignment.stall_seconds), 0.0, False
        while not ((event := self._next_event()) and event[0] in ENDINGS):
            now = time.monotonic()
            if event and event[0] == "progressed":
                fraction = event[1]
                detector.beat(now)
            elif event:
                self._keep(event)
            if limit and now - began > limit:
                error = f"it ran past resources.time_limit ({limit:,.12g} s)"
                return "failed", error, _traceback(self._stack.ask(self._process.pid), error)
            if (stalled := detector.stalled(now)) and not has_stalled:
                has_stalled = True
                self._keep(("stalled", stalled, _innermost(self._stack.ask(self._process.pid))))
            self._progress = "progressed", fraction, stalled
        return event

    def _keep(self, event: Event) -> None:
        with self._lock:
            if event[0] == "saved":  # It makes the last checkpoint needless.
                self._events = [other for other in self._events if other[0] != "saved"]
            self._events.append(event)

    def _next_event(self) -> Event | None:
        alive = self._process.is_alive()  # Its own children may keep the channel open.
        ready = wait([self._channel.fileno(), self._capture.fileno()], POLL_SECONDS)
        if self._capture.fileno() in ready:
            with self._lock:
                self._capture.read()
        if self._channel.fileno() in ready:
            with suppress(Closed):
                return self._channel.receive()
        elif alive:
            return None
        return ("crashed",)


def _exit_message(code: int) -> str:
    if code < 0:
        return f"The trial's process died of signal {-code} ({signal.strsignal(-code)})"
    return f"The trial's process exited with code {code}"


def _traceback(frames: StackSummary, last_line: str) -> str:
    heading = "Traceback (most recent call last):\n" if frames else ""
    return "".join([heading, *frames.format(), last_line, "\n"])


def _innermost(frames: StackSummary) -> str:
    places = [f"{frame.name} ({Path(frame.filename).name}:{frame.lineno})" for frame in frames[::-1]]
    return ", called from ".join(places[:3])

"""The Tune actor. It gives one job after another to a forked process, and reports on the job at every step.

It loads torch, but never opens a job, computes or uses a GPU, so that every trial starts from the same state.
"""

import os
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from tune.execution.openmp import limit_spinning
from tune.execution.ray import trial_process
from tune.execution.ray.attempt import Attempt, Report
from tune.execution.ray.channel import JobMessage, installation
from tune.execution.ray.fork import Fork
from tune.execution.ray.imports import without_gc

with without_gc():
    import ray
    from ray.tune import Trainable

PROGRESS_SECONDS = 1.0
STANDBY_SECONDS = 0.1


@dataclass(frozen=True)
class Assignment:
    """A job, with its data, files and saved states in the object store, as one value of a Tune config."""

    message: JobMessage
    shared: dict[int, ray.ObjectRef]
    whole: ray.ObjectRef | None
    """The message with its checkpoint and stages, if it has any."""

    def __deepcopy__(self, memo: object) -> Self:
        """Tune copies configs freely, and a copied reference no longer knows who owns its object."""
        return self


class Worker(Trainable):
    """Takes {"assignment": Assignment, or None to stand by}. A step gives reports, each (kind, *values)."""

    def setup(self, config: dict[str, Any]) -> None:
        # A worker counts as ready only with torch loaded. The driver imports this module, and needs none.
        limit_spinning()
        with without_gc():
            trial_process.preload()
        self._whereabouts = {"installation": installation(), "node": ray.get_runtime_context().get_node_id()}
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._attempt = Attempt()
        self._idle: Fork | None = None
        """The process of the last trial, if it may take the next. Only `_thread` touches it."""
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        assignment = new_config["assignment"]
        self._attempt.abandon()
        self._attempt = attempt = Attempt()
        self._ending: Future[Report] | None = None
        if assignment:
            self._ending = self._thread.submit(self._run, attempt, assignment)
        else:
            self._thread.submit(self._end_idle)
        return True

    def pause(self) -> None:
        self._attempt.pause()

    def cleanup(self) -> None:
        self._attempt.abandon()
        self._thread.submit(self._end_idle)
        self._thread.shutdown()

    def step(self) -> dict[str, Any]:
        last = self._report()
        news = self._attempt.news(finished=last[0] == "finished")
        return {"reports": [*news, last], **self._whereabouts}

    def _setup_logdir(self) -> None:
        """Tune would make a folder on each node, and leave it there."""

    def _report(self) -> Report:
        if self._ending is None:
            time.sleep(STANDBY_SECONDS)
            return ("ready",)
        if wait([self._ending], timeout=PROGRESS_SECONDS).done:
            return self._ending.result()
        return self._attempt.progress

    def _run(self, attempt: Attempt, assignment: Assignment) -> Report:
        message, shared = assignment.message, assignment.shared
        if assignment.whole:
            message = ray.get(assignment.whole)
        with ExitStack() as stack:
            for asset, number in message.assets.items():
                folder = TemporaryDirectory(prefix="seqml-", dir=os.environ.get("SEQML_SCRATCH"))
                asset.arrive(Path(stack.enter_context(folder)), ray.get(shared[number]))
            ending, self._idle = attempt.run(message, self._fork(message, shared))
        return ending

    def _fork(self, message: JobMessage, shared: dict[int, ray.ObjectRef]) -> Fork:
        """It inherits the object store's mapping, so it reads the images where they lie."""
        idle = self._idle if message.shares_process else None
        held = dict(idle.datasets) if idle else {}
        lacking = {number: ray.get(shared[number]) for number in set(message.datasets.values()) - held.keys()}
        if idle and not lacking and idle.process.is_alive():
            return idle
        self._end_idle()
        return Fork(held | lacking)

    def _end_idle(self) -> None:
        if idle := self._idle:
            self._idle = None
            idle.end()

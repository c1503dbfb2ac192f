"""A worker's hold on the process that it forks for trials."""

import mmap
import multiprocessing
import os
import signal
from collections.abc import Mapping
from contextlib import closing, suppress
from traceback import StackSummary

from seqml.data.dataset import Dataset
from tune.execution.ray import trial_process
from tune.execution.ray.capture import Capture
from tune.execution.ray.stack import Stack


class Fork:
    """It runs the jobs that are sent down `pipe`, one after another, on the data sets that it inherits."""

    def __init__(self, datasets: Mapping[int, Dataset]) -> None:
        self.datasets = datasets  # the object store keeps them in place only while the worker holds them
        self.stack, self.capture = Stack(), Capture()
        self._pause = mmap.mmap(-1, 1)  # a flag that the process shares
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe()
        with theirs:
            self.process = context.Process(
                target=trial_process.main,
                args=(datasets, theirs, self.stack, self.capture, lambda: bool(self._pause[0])),
            )
            self.process.start()

    def pause(self) -> None:
        """Its trial saves itself after the current step, and ends."""
        self._pause[0] = 1

    def end(self) -> StackSummary:
        """The process goes, with all that it started. Gives its frames, if it had crashed."""
        assert self.process.pid
        self.process.kill()
        with suppress(OSError):  # it had no group yet, or nobody is left in it
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()
        with self.pipe, closing(self.stack), closing(self.capture):
            return self.stack.read()

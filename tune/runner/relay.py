"""The controller's side of a run: answers the driver's questions from the Feed."""

import itertools
import pickle
import time
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from seqml.data.dataset import Dataset
from seqml.provenance import provenance
from seqml.result import Result
from tune.jobs import Feed, Job, Resources
from tune.runner.channel import Order
from tune.runner.process import driver_process
from tune.runner.resources import Node, Share, allot, check

ATTEMPTS = 3
"""How many workers a job may lose before it counts as failed."""


def run(feed: Feed, resources: Resources) -> None:
    """Run the feed's jobs on a local Ray of our own, until none remains and none is running.

    InputError if no node has `resources`; RuntimeError if Ray itself fails. These, and whatever the feed
    or a signal handler raises, come through once Ray's processes and files are gone.
    """
    check(resources)
    relay = Relay(feed, resources)
    if not relay.demand():
        return
    with driver_process() as channel:
        while relay.demand():
            question, arguments = channel.receive()
            channel.send(getattr(relay, question)(*arguments))


@dataclass
class Taken:
    """A job that the feed has given and not yet heard the end of."""

    job: Job
    attempts: int = 0
    started: float = 0.0


class Relay:
    """Each public method is a question that the driver may ask."""

    def __init__(self, feed: Feed, resources: Resources) -> None:
        self._feed = feed
        self._resources = resources
        self._share: Share
        self._numbers = itertools.count()
        self._taken: dict[int, Taken] = {}
        self._again: deque[int] = deque()
        self._datasets: list[Dataset] = []

    def share(self, nodes: list[Node]) -> Share:
        self._share = allot(self._resources, nodes)
        return self._share

    def demand(self) -> int:
        """How many workers could still be of use."""
        return len(self._taken) + self._feed.remaining()

    def take(self) -> Order | None:
        """A job for a worker that is ready now."""
        if self._again:
            number = self._again.popleft()
        elif self._feed.remaining() and (job := self._feed.take()):
            number = next(self._numbers)
            self._taken[number] = Taken(job)
        else:
            return None
        taken = self._taken[number]
        taken.attempts += 1
        taken.started = time.monotonic()
        job = taken.job
        self._feed.progressed(job, 0.0)
        datasets = {name: self._number(dataset) for name, dataset in job.datasets.items()}
        return Order(number, pickle.dumps((job.config, job.seed)), datasets, self._share)

    def dataset(self, number: int) -> Dataset:
        """The data set with plain arrays, since each process that unpickles an np.memmap gets a copy."""
        dataset = self._datasets[number]
        splits = {
            name: replace(split, images=np.ascontiguousarray(split.images))
            for name, split in dataset.splits.items()
        }
        return replace(dataset, splits=splits)

    def progressed(self, number: int, fraction: float) -> None:
        self._feed.progressed(self._taken[number].job, fraction)

    def finished(self, number: int, result: Result) -> None:
        self._feed.finished(self._taken.pop(number).job, result)

    def failed(self, number: int, error: str, traceback: str) -> None:
        taken = self._taken[number]
        job = taken.job
        result = Result(
            trial_id=job.trial_id,
            status="failed",
            config=job.config.nested(),
            seed=job.seed,
            provenance=provenance(job.config, job.datasets, self._share.device, self._share.threads),
            seconds=time.monotonic() - taken.started,
            error=error,
            traceback=traceback,
        )
        self.finished(number, result)

    def lost(self, number: int, report: str) -> None:
        """The job's worker has died; `report` is what Ray knows of the cause."""
        if self._taken[number].attempts < ATTEMPTS:
            self._again.append(number)
        else:
            cause = (
                "the machine ran out of memory" if "low on memory" in report else "it crashed or was killed"
            )
            self.failed(number, f"its worker died {ATTEMPTS} times: {cause}", report)

    def _number(self, dataset: Dataset) -> int:
        if dataset not in self._datasets:
            self._datasets.append(dataset)
        return self._datasets.index(dataset)

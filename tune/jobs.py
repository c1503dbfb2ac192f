"""The seam between a sweep's controller and whatever runs its trials."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from seqml.config import Config
from seqml.data.dataset import Dataset
from seqml.result import Result


@dataclass(frozen=True, eq=False)
class Job:
    """One trial to run. Jobs that use the same data share its `Dataset` objects."""

    trial_id: str
    config: Config
    seed: int
    datasets: Mapping[str, Dataset]


@dataclass(frozen=True)
class Resources:
    """What one trial gets. `gpus=None` means one GPU where the cluster has any."""

    cpus: float = 1
    gpus: float | None = None


@dataclass(frozen=True)
class Launch:
    """The choices for one run of a sweep, which are no part of its file."""

    stale: str | None = None


class Agenda(Protocol):
    """The jobs that a sweep needs. Some may follow from the results of others."""

    def release(self) -> list[Job]:
        """The jobs that can run now and were not released before. Asked at first, and after each `ended`."""

    def later(self) -> int:
        """At most how many more will be released. It is 0 once every released job has ended."""

    def ended(self, job: Job, record: dict[str, Any]) -> None:
        """The job's result is in the store, whatever its status."""


class Feed(Protocol):
    """Offers jobs and hears what became of them. Every call comes from the thread that called the runner."""

    def remaining(self) -> int:
        """How many jobs may still be offered. The run ends when this is 0 and none is running."""

    def take(self) -> Job | None:
        """The next job, or None if there is none just now."""

    def progressed(self, job: Job, fraction: float) -> None:
        """A worker has done this share of the job: 0 when it starts, then about once a second."""

    def finished(self, job: Job, result: Result) -> None:
        """The job has ended, well or badly. Called once for each job taken, unless the run is cut short."""

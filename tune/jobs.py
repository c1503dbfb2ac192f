"""The seam between a sweep's controller and whatever runs its trials."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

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

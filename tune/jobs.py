"""The seam between a sweep's controller and whatever runs its trials."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from seqml.config import Config
from seqml.data.dataset import Dataset
from seqml.errors import InputError
from seqml.result import Checkpoint, Result
from tune.sharing import Claim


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
    time_limit: float | None = None
    """In seconds, for each attempt."""


@dataclass(frozen=True)
class Launch:
    """The choices for one run of a sweep, which are no part of its file."""

    stale: str | None = None
    address: str | None = None
    """A Ray cluster to join, in place of a local Ray of our own."""
    wait_for_nodes: bool = False
    checkpoint_seconds: float = 60
    patient: bool = False
    """Wait for nodes as `wait_for_nodes` does, but without asking an autoscaler for any."""

    def __post_init__(self) -> None:
        if self.address is not None:
            check_address(self.address)
        elif self.wait_for_nodes:
            raise InputError("--wait-for-nodes needs --address: only a cluster can gain nodes.")
        seconds = self.checkpoint_seconds
        if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds >= 0:
            raise InputError(f"--checkpoint-seconds must be a number of 0 or more, not {seconds!r:.60}")


def check_address(address: object) -> None:
    parts = isinstance(address, str) and re.fullmatch(r"([\w.-]+|\[[\w:.%]+\]):([0-9]{1,5})", address)
    if address != "auto" and not (parts and 0 < int(parts[2]) < 2**16):
        raise InputError(
            f"--address must be `auto` or the HOST:PORT of a Ray head, such as 10.0.0.1:6379, not "
            f"{address!r:.80}. Run seqml on a node of the cluster: ray:// and http:// are not supported."
        )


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

    def checkpoint(self, job: Job) -> Checkpoint | None:
        """What the job goes on from, if anything. Asked each time that a worker is given it."""

    def progressed(self, job: Job, fraction: float, stalled: float = 0.0) -> None:
        """This share of the job is done: said when a worker starts on it, then about once a second.

        `stalled` is the seconds since its last sign of life while that counts as a stall, and else 0.
        """

    def saved(self, job: Job, checkpoint: Checkpoint) -> None:
        """The job's worker has sent a checkpoint."""

    def lost(self, job: Job, cause: str) -> None:
        """The job's worker has died, and the job waits for another."""

    def claim(self, claim: Claim) -> list[Claim]:
        """All claims on a cluster that was joined, this one among them, the oldest first."""

    def note(self, text: str) -> None:
        """Something that the user should know."""

    def finished(self, job: Job, result: Result) -> None:
        """The job has ended, well or badly. Called once for each job taken, unless the run is cut short."""

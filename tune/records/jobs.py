"""The seam between a sweep's controller and whatever runs its trials."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Protocol, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from seqml.config.fields import Settings
from seqml.data.dataset import Dataset
from seqml.errors import InputError
from seqml.protocols.staged import ProtocolConfig
from seqml.runtime.curve_points import Point
from seqml.runtime.result import Checkpoint, Result
from seqml.runtime.stages import SavedStage, StoredStages
from tune.records.excerpt import Excerpt

UNITS = 10_000
"""Ray counts a CPU or GPU in this many parts."""
SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True, eq=False)
class Job:
    """One trial to run. Jobs that use the same data share its `Dataset` objects."""

    trial_id: str
    config: ProtocolConfig
    seed: int
    datasets: Mapping[str, Dataset]
    pilot: bool = False
    """Whether it is only to be timed, by `seqml.runtime.pilot`."""


def _amount(value: float) -> float:
    if value > 1 and value % 1:
        raise ValueError("should be a whole number when it is above 1")
    if 0 < value < 1 / UNITS:
        raise ValueError(f"should be 0, or at least {1 / UNITS:g}")
    return value


def _one_card(value: float) -> float:
    if value > 1:
        raise ValueError("should be at most 1, since a trial computes on one card")
    return _amount(value)


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if parts := re.fullmatch(r"([0-9]*\.?[0-9]+) ?([smhd]?)", value):
        return float(parts[1]) * SECONDS_IN[parts[2]]
    raise ValueError("should be a number of seconds, or a time such as 90s, 30m, 12h or 2d")


Amount = Annotated[float, Field(strict=True, ge=0), AfterValidator(_amount)]
CardShare = Annotated[float, Field(strict=True, ge=0), AfterValidator(_one_card)]
Seconds = Annotated[float, Field(strict=True, gt=0, le=366 * SECONDS_IN["d"]), BeforeValidator(_seconds)]


class Resources(Settings):
    """What one trial gets. `gpus=None` means one GPU where the cluster has any."""

    cpus: Amount = 1
    gpus: CardShare | None = None
    time_limit: Seconds | None = None
    """For each attempt."""

    @model_validator(mode="after")
    def _check_not_zero(self) -> Self:
        if self.cpus == self.gpus == 0:
            raise ValueError("cpus and gpus are both 0, and a trial needs a share of one of them")
        return self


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
    keeps_cancelled: bool = False
    """Whether cells that were cancelled stay so, as they do when the service starts a controller again."""
    fresh: bool = False
    """Whether to compute everything again, and use nothing that is stored."""

    def __post_init__(self) -> None:
        if self.fresh and self.stale:
            raise InputError("--fresh uses no stored result, so leave out --stale.")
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


@dataclass(frozen=True)
class Claim:
    """What a sweep asks of a cluster that it shares with others."""

    cluster: str
    cpus: float
    gpus: float
    """With `cpus`, what one worker takes."""
    workers: int
    """How many it would use if it had the cluster to itself."""
    urgent: bool = False
    """Whether a trial waits for a larger share of a GPU, which it gets only if others give theirs up."""


class JobQueue(Protocol):
    """A queue that offers jobs and hears what became of them.

    Only `saved` may be called from another thread.
    """

    def remaining(self) -> int:
        """Return how many jobs may still be offered. The run ends when this is 0 and none is running."""

    def take(self) -> Job | None:
        """Return the next job, or None if there is none just now."""

    def checkpoint(self, job: Job) -> Checkpoint | None:
        """Return what the job goes on from, if anything. Asked each time that a worker is given it."""

    def stages(self, job: Job) -> StoredStages:
        """Return the stages that the job may start from, and those to save. Asked along with `checkpoint`."""

    def staged(self, job: Job, stage: SavedStage) -> None:
        """Receive a stage from the job's worker, or the accuracies at its end."""

    def progressed(self, job: Job, fraction: float, stalled: float = 0.0) -> None:
        """Record that this share of the job is done.

        Called when a worker starts on it, then about once a second. `stalled` is the seconds since its last
        sign of life while that counts as a stall, and else 0.
        """

    def wants(self, job: Job) -> bool:
        """Return whether a running job is to go on."""

    def withdraw(self, job: Job) -> None:
        """Record that the runner has ended a job that was not wanted, and says no more of it."""

    def saved(self, job: Job, checkpoint: Checkpoint) -> None:
        """Receive a checkpoint from the job's worker. A slow store may take it after the result."""

    def printed(self, job: Job, output: Excerpt) -> None:
        """Receive what the job has printed since the last call."""

    def logged(self, job: Job, points: list[Point]) -> None:
        """Receive further points of its training curves. Each attempt gives them from the first on."""

    def lost(self, job: Job, cause: str) -> None:
        """Record that the job's worker has died, and the job waits for another."""

    def claim(self, claim: Claim) -> list[Claim]:
        """Return all claims on a cluster that was joined, this one among them, the oldest first."""

    def note(self, text: str) -> None:
        """Show something that the user should know."""

    def finished(self, job: Job, result: Result) -> None:
        """Record that the job has ended, well or badly.

        Called once for each job taken, unless that is cut short.
        """

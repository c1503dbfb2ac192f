"""How far a sweep is, as the service sends it and `seqml status` prints it."""

from typing import Literal

from pydantic import BaseModel, Field

State = Literal["starting", "running", "stopping", "stopped", "failed", "finished"]
ACTIVE = ("starting", "running", "stopping")


class Counts(BaseModel):
    done: int = 0
    diverged: int = 0
    failed: int = 0
    running: int = 0
    pending: int = 0
    cancelled: int = 0
    missing: int = 0

    def __str__(self) -> str:
        return ", ".join(f"{number:,} {status}" for status, number in self if number)


class Running(BaseModel):
    trial_id: str
    name: str
    fraction: float
    seconds: float
    stalled: float = Field(default=0, description="For how many seconds it has stalled, if it has.")


class Failure(BaseModel):
    trial_id: str
    name: str
    status: str
    error: str | None


class Reason(BaseModel):
    status: Literal["failed", "diverged"]
    error: str | None = Field(description="The first trial's. The others' may differ in their numbers.")
    count: int
    trials: list[Failure] = Field(description="The first few.")


class Controller(BaseModel):
    pid: int
    host: str
    seconds: float


class Status(BaseModel):
    name: str
    state: State
    error: str | None = Field(default=None, description="Why the sweep itself failed, if it did.")
    counts: Counts = Field(description="Its trials so far, by status.")
    later: int = Field(default=0, description="At most how many trials its searches will add.")
    total: int = Field(description="All of those.")
    fraction: float = Field(description="The share of the work that is behind it.")
    seconds_left: float | None = None
    controller: Controller | None = None
    running: list[Running] = []
    failures: list[Failure] = Field(
        default=[], description="Ten trials that failed or, after those, diverged."
    )
    reasons: list[Reason] = Field(
        default=[], description="The ten commonest reasons for failing, and then for diverging."
    )
    cancelled: list[int] = Field(
        default=[], description="The cancelled cells, as rows of the summary from 0."
    )
    stoppable: bool = Field(default=False, description="Whether the service runs it, and so can stop it.")
    resumable: bool = Field(default=False, description="Whether resuming it would have anything to do.")
    damaged: int = Field(default=0, description="How many trials have lost their result.")


class Receipt(Status):
    started: bool = Field(description="False if the same sweep was running, or had finished.")
    log_offset: int = Field(description="Where its latest run begins in its log.")

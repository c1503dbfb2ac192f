"""How far a sweep is: what the service sends, and what `seqml status` prints."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import BaseModel, Field

from tune.text import count, duration

State = Literal["starting", "running", "stopping", "stopped", "failed", "finished"]
ACTIVE = ("starting", "running", "stopping")


class Counts(BaseModel):
    done: int = 0
    diverged: int = 0
    failed: int = 0
    running: int = 0
    pending: int = 0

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
    failures: list[Failure] = Field(default=[], description="The first ten trials that failed or diverged.")
    damaged: int = Field(default=0, description="How many pending trials have lost their result.")


class Receipt(Status):
    started: bool = Field(description="False if the same sweep was running, or had finished.")
    log_offset: int = Field(description="Where its latest run begins in its log.")


def describe(status: Status) -> Iterator[str]:
    counts = status.counts
    yield f"{status.name}: {_headline(status)}"
    yield f"{count(status.total - status.later, 'trial')}: {counts}"
    if status.later:
        yield f"Searches will add up to {count(status.later, 'trial')}"
    if status.damaged:
        yield f"Damaged or missing: {count(status.damaged, 'result')}. Running the sweep again replaces them"
    if status.seconds_left is not None:
        yield f"About {duration(status.seconds_left)} left"
    for each in status.running:
        state, silence = (
            ("stalled", f", no progress for {duration(each.stalled)}") if each.stalled else ("running", "")
        )
        done = f"{each.fraction:.0%} after {duration(each.seconds)}"
        yield f"  {each.trial_id}  {state:8}  {each.name}: {done}{silence}"
    for failure in status.failures:
        yield f"  {failure.trial_id}  {failure.status:8}  {failure.name}: {failure.error}"
    if more := counts.failed + counts.diverged - len(status.failures):
        yield f"  and {more:,} more that failed or diverged"


def listing(statuses: Sequence[Status]) -> Iterator[str]:
    if not statuses:
        yield "There are no sweeps."
    width = max((len(status.name) for status in statuses), default=0)
    for status in statuses:
        stalled = sum(bool(each.stalled) for each in status.running)
        remarks = [
            str(status.counts),
            stalled and f"{stalled:,} stalled",
            status.damaged and f"{status.damaged:,} damaged or missing",
            status.seconds_left is not None and f"about {duration(status.seconds_left)} left",
            status.error and " ".join(status.error.split()),
        ]
        said = "; ".join(str(remark) for remark in remarks if remark)
        yield f"{status.name:{width}}  {status.state:8}  {status.fraction:4.0%}  {said}"


def _headline(status: Status) -> str:
    if status.error:
        return f"failed: {' '.join(status.error.split())}"
    if status.state in ("stopped", "failed"):
        return "not running. Run the sweep again to go on"
    if status.state == "running" and (who := status.controller):
        return f"running for {duration(who.seconds)}, as process {who.pid} on {who.host}"
    return status.state

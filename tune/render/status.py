"""What `seqml status` prints."""

from collections.abc import Iterator, Sequence

from tune.records.results import IF_MISSING
from tune.records.status import Status
from tune.records.wording import count, duration


def describe(status: Status) -> Iterator[str]:
    counts = status.counts
    yield f"{status.name}: {_headline(status)}"
    yield f"{count(status.total - status.later, 'trial')}: {counts}"
    if status.later:
        yield f"Searches will add up to {count(status.later, 'trial')}"
    if status.cancelled:
        cells = ", ".join(map(str, status.cancelled))
        yield f"Cancelled: {'cells' if status.cancelled[1:] else 'cell'} {cells}. `seqml resume` undoes that"
    if status.damaged:
        yield f"Damaged or missing: {count(status.damaged, 'result')} ({IF_MISSING})"
    if status.seconds_left is not None:
        yield f"About {duration(status.seconds_left)} left"
    for running in status.running:
        state, silence = (
            ("stalled", f", no progress for {duration(running.stalled)}")
            if running.stalled
            else ("running", "")
        )
        done = f"{running.fraction:.0%} after {duration(running.seconds)}"
        yield f"  {running.trial_id}  {state:8}  {running.name}: {done}{silence}"
    for reason in status.reasons:
        yield f"{count(reason.count, 'trial')} {reason.status}{' alike' if reason.count > 1 else ''}:"
        for trial in reason.trials:
            yield f"  {trial.trial_id}  {trial.status:8}  {trial.name}: {trial.error}"
        if more := reason.count - len(reason.trials):
            yield f"  and {more:,} more"
    if more := counts.failed + counts.diverged - sum(reason.count for reason in status.reasons):
        yield f"{count(more, 'more trial')} failed or diverged for other reasons"


def listing(statuses: Sequence[Status]) -> Iterator[str]:
    if not statuses:
        yield "There are no sweeps."
    width = max((len(status.name) for status in statuses), default=0)
    for status in statuses:
        stalled = sum(bool(trial.stalled) for trial in status.running)
        remarks = [
            str(status.counts),
            stalled and f"{stalled:,} stalled",
            status.counts.missing and IF_MISSING,
            status.seconds_left is not None and f"about {duration(status.seconds_left)} left",
            status.error and " ".join(status.error.split()),
        ]
        said = "; ".join(str(remark) for remark in remarks if remark)
        yield f"{status.name:{width}}  {status.state:8}  {status.fraction:4.0%}  {said}"


def _headline(status: Status) -> str:
    if status.error:
        return f"failed: {' '.join(status.error.split())}"
    if status.counts.missing:
        return "not running, and the store lacks results that it had"
    if status.state in ("stopped", "failed"):
        return "not running. Run the sweep again to go on"
    if status.state == "running" and (who := status.controller):
        return f"running for {duration(who.seconds)}, as process {who.pid} on {who.host}"
    return status.state

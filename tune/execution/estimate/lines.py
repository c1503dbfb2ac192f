"""What `seqml sweep --estimate` prints."""

import sys
from collections.abc import Iterator
from statistics import fmean

from rich.filesize import decimal

from tune.execution.estimate.forecast import Forecast, forecast
from tune.execution.pending import Pending
from tune.planning.plan import Plan
from tune.records.jobs import Launch
from tune.records.wording import count, duration, printable
from tune.storage.store import Store

MOST_ROWS = 20
DAY = 86_400


def print_estimate(plan: Plan, store: Store, launch: Launch) -> bool:
    """Returns whether it covers every trial."""
    pending = Pending(plan, store, launch.stale, launch.fresh)
    pending.refuse_stale()
    unchecked = sum(cell.size() for cell in plan.cells if not plan.has_data(cell))
    print(pending.headline(unchecked=unchecked), flush=True)
    gaps = []
    if pending.wanted:
        found = forecast(pending, store, launch, _progress)
        if found.costs:
            print("", *_table(found), "", *_totals(found), sep="\n")
        for line in _cautions(found, plan.file.resources.time_limit):
            print(printable(line))
        gaps = [
            f"Left out: {count(shape.trials, 'trial')} like {shape.name}, whose pilot {shape.fault}"
            for shape in found.shapes
            if shape.fault
        ]
    elif not unchecked:
        print("Nothing is left to run.")
    if unchecked:
        gaps.append(
            f"Left out: {count(unchecked, 'trial')} whose data is not here. "
            f"To download it: seqml data fetch {' '.join(plan.absent)}"
        )
        gaps += [f"  {line}" for line in plan.downloads]
    for line in gaps[: 2 * MOST_ROWS]:
        print(printable(line))
    if gaps[2 * MOST_ROWS :]:
        print(f"And {count(len(gaps) - 2 * MOST_ROWS, 'more line')}.")
    return not gaps


def _progress(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def _time(seconds: float) -> str:
    if seconds > 3 * DAY:
        return f"{seconds / DAY:,.1f} days"
    return duration(seconds) if seconds >= 10 else f"{seconds:.1f}s"


def _table(found: Forecast) -> Iterator[str]:
    """The shapes that take the most time come first."""
    rows = sorted(found.costs.items(), key=lambda row: -sum(cost.seconds for cost in row[1]))
    yield f"{'Trials':>7}  {'Each alone':>10}  {'Memory':>9}  Timed on"
    for shape, costs in rows[:MOST_ROWS]:
        each, memory = _time(fmean(cost.seconds for cost in costs)), decimal(max(c.memory for c in costs))
        yield f"{len(costs):>7,}  {each:>10}  {memory:>9}  {shape.name}"
    if rows[MOST_ROWS:]:
        yield f"{'':>7}  and {count(len(rows) - MOST_ROWS, 'more shape')}"


def _totals(found: Forecast) -> Iterator[str]:
    timings = [timing for shape in found.costs for timing in shape.timings]
    devices = " and ".join(sorted({timing.device for timing in timings}))
    about = "at most about" if found.upper_bound else "about"
    yield f"Time:    {about} {_time(found.seconds)} on {count(found.places, 'worker')} ({devices})"
    saved = f", after {_time(found.saved)} that is stored or shared" if found.saved >= 0.05 else ""
    yield f"Work:    {_time(found.work)} in all trials together{saved}"
    largest = max((cost for costs in found.costs.values() for cost in costs), key=lambda cost: cost.memory)
    yield (
        f"Memory:  {decimal(largest.memory)} for the largest trial, "
        f"with {decimal(largest.data_bytes)} of images that a node's trials share"
    )
    if card := max(timing.card_memory for timing in timings):
        yield f"GPU:     {decimal(card)} for the largest trial, beside what CUDA itself takes in each process"
    checkpoints = decimal(found.checkpoint_bytes)
    yield f"Disk:    {decimal(found.disk_bytes)}, and {checkpoints} of checkpoints while it runs"


def _cautions(found: Forecast, time_limit: float | None) -> Iterator[str]:
    if found.guessed:
        yield (
            f"To keep the estimate short, {count(found.guessed, 'trial')} had no pilot. "
            "They count as average ones, and may need more memory."
        )
    cut = [s for s in found.costs if any(each.timed_stages < len(each.stages) for each in s.timings)]
    diverged = [shape for shape in found.costs if any(each.diverged for each in shape.timings)]
    late = [
        s for s, costs in found.costs.items() if time_limit and any(c.seconds > time_limit for c in costs)
    ]
    for shapes, text in (
        (cut, "is too slow to time every domain, and its later ones may cost more than is counted"),
        (diverged, "diverged in its pilot. It counts in full, though a trial ends when it diverges"),
        (late, "may run past resources.time_limit"),
    ):
        if shapes:
            others = f" (and {count(len(shapes) - 1, 'more shape')})" if shapes[1:] else ""
            yield f"A trial like {shapes[0].name}{others} {text}."

"""What `seqml sweep --estimate` prints."""

from collections.abc import Iterator, Mapping
from statistics import fmean

from rich.filesize import decimal

from seqml.runtime.timing import Timing, steps_of
from tune.execution import trial_queue
from tune.execution.estimate.forecast import Forecast
from tune.execution.estimate.pilots import PilotQueue, Shape, shapes_of
from tune.execution.pending import Pending
from tune.planning.plan import Plan
from tune.records.jobs import Launch
from tune.records.wording import count, duration, printable
from tune.storage.store import Store

MOST_ROWS = 20
DAY = 86_400


def print_estimate(plan: Plan, store: Store, launch: Launch) -> bool:
    """Print what the rest of the sweep will cost, and return whether that covers every trial."""
    pending = Pending(plan, store, launch.stale, launch.fresh)
    pending.refuse_stale()
    unchecked = sum(cell.size() for cell in plan.cells if not plan.has_data(cell))
    print(pending.headline(unchecked=unchecked), flush=True)
    if shapes := shapes_of(pending):
        queue = PilotQueue(shapes)
        places = trial_queue.run_on_ray(queue, plan.file.resources, launch)
        untimed = sum(len(shape.jobs) for shape in shapes if not (shape.timing or shape.fault))
        if timings := {shape: shape.timing for shape in shapes if shape.timing}:
            forecast = Forecast(pending, store, timings, untimed)
            totals = _totals(forecast, [*timings.values()], places, queue.start_up or 0)
            cautions = _cautions(timings, untimed, plan.file.resources.time_limit)
            print("", *_table(timings), "", *totals, *map(printable, cautions), sep="\n")
    elif not unchecked:
        print("Nothing is left to run.")
    faulty = [shape for shape in shapes if shape.fault]
    for shape in faulty[:MOST_ROWS]:
        trials = count(len(shape.jobs), "trial")
        print(printable(f"Left out: {trials} like {shape.name}, whose pilot {shape.fault}"))
    if faulty[MOST_ROWS:]:
        print(f"Left out: {count(len(faulty) - MOST_ROWS, 'more shape')}")
    if unchecked:
        fetch = f"To download it: seqml data fetch {' '.join(plan.absent)}"
        lines = f"Left out: {count(unchecked, 'trial')} whose data is not here. {fetch}", *plan.downloads
        print(*map(printable, lines), sep="\n  ")
    return not (faulty or unchecked)


def _time(seconds: float) -> str:
    if seconds > 3 * DAY:
        return f"{seconds / DAY:,.1f} days"
    return duration(seconds) if seconds >= 10 else f"{seconds:.1f}s"


def _table(timings: Mapping[Shape, Timing]) -> Iterator[str]:
    """Yield a row for each shape, those that take the most time first."""
    seconds = {
        shape: fmean(timing.seconds(steps_of(job.config)) for job in shape.jobs)
        for shape, timing in timings.items()
    }
    yield f"{'Trials':>7}  {'Each alone':>10}  {'Memory':>9}  Timed on"
    for shape in sorted(seconds, key=lambda shape: -seconds[shape] * len(shape.jobs))[:MOST_ROWS]:
        memory = decimal(timings[shape].memory)
        yield f"{len(shape.jobs):>7,}  {_time(seconds[shape]):>10}  {memory:>9}  {shape.name}"
    if len(seconds) > MOST_ROWS:
        yield f"{'':>7}  and {count(len(seconds) - MOST_ROWS, 'more shape')}"


def _totals(forecast: Forecast, timings: list[Timing], places: int, start_up: float) -> Iterator[str]:
    workers = max(1, min(places, forecast.trials))
    seconds = start_up + forecast.seconds(workers)
    devices = " and ".join(sorted({timing.device for timing in timings}))
    yield f"Time:    about {_time(seconds)} on {count(workers, 'worker')} ({devices})"
    saved = f", after {_time(forecast.saved)} that is stored or shared" if forecast.saved >= 0.05 else ""
    yield f"Work:    {_time(forecast.work)} in all trials together{saved}"
    largest = max(timings, key=lambda timing: timing.memory)
    images = f", with {decimal(largest.data_bytes)} of data that a node's trials share"
    yield f"Memory:  {decimal(largest.memory)} for the largest trial{images if largest.data_bytes else ''}"
    if card := max(timing.card_memory for timing in timings):
        yield f"GPU:     {decimal(card)} for the largest trial, beside what CUDA itself takes in each process"
    checkpoints = decimal(workers * max(timing.checkpoint_bytes for timing in timings))
    yield f"Disk:    {decimal(forecast.disk_bytes)}, and {checkpoints} of checkpoints while it runs"


def _cautions(timings: Mapping[Shape, Timing], untimed: int, time_limit: float | None) -> Iterator[str]:
    if untimed:
        yield (
            f"To keep the estimate short, {count(untimed, 'trial')} had no pilot. "
            "They count as average ones, and may need more memory."
        )
    if slow := [shape.name for shape, timing in timings.items() if not timing.complete]:
        yield f"A trial like {slow[0]} is too slow to time every stage, and its later ones may cost more."
    for shape, timing in timings.items():
        if time_limit and timing.seconds(timing.steps) > time_limit:
            yield f"A trial like {shape.name} may run past resources.time_limit."
            break

"""Times a sweep's shapes on its workers, and adds up what its remaining trials will cost."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean

from seqml.runtime.timing import Timing
from tune.execution import trial_queue
from tune.execution.estimate.costs import TrialCost, trial_cost
from tune.execution.estimate.pilots import PilotQueue, Shape
from tune.execution.estimate.schedule import Queued, Stock, play
from tune.execution.estimate.workload import Trial, shapes_of, workload
from tune.execution.pending import Pending
from tune.records.jobs import Job, Launch
from tune.storage.stage_files import StageFiles
from tune.storage.store import Store

PLANNING_SECONDS, REPORT_SECONDS, REPORT_BYTES = 1.0, 4.0, 800_000
"""What a small sweep takes to plan, and for its tables and report. No pilot times these."""


@dataclass(frozen=True)
class Forecast:
    shapes: list[Shape]
    costs: dict[Shape, list[TrialCost]]
    """Of the trials that are counted, by the shape whose timing they have."""
    guessed: int
    """How many trials had no pilot in time, and count as average ones."""
    upper_bound: bool
    places: int
    seconds: float
    work: float
    """The sum of the trials' seconds."""
    saved: float
    """By stages that are stored or shared, and by checkpoints."""
    disk_bytes: int
    checkpoint_bytes: int


def forecast(pending: Pending, store: Store, launch: Launch, say: Callable[[str], None]) -> Forecast:
    def cost(job: Job, timing: Timing) -> TrialCost:
        return trial_cost(job, timing, launch.checkpoint_seconds)

    def seconds(shape: Shape, job: Job | None = None) -> float:
        return fmean(cost(job or shape.job, timing).seconds for timing in shape.timings)

    trials = workload(pending)
    shapes = shapes_of(trials)
    queue = PilotQueue(shapes, seconds, say)
    places = trial_queue.run_on_ray(queue, pending.plan.file.resources, launch)
    costs: defaultdict[Shape, list[TrialCost]] = defaultdict(list)
    queued, guessed = [], pending.later()
    for trial, shape in zip(trials, _timed_as(trials, seconds), strict=True):
        if shape.timings:
            own = cost(trial.job, shape.timings[len(costs[shape]) % len(shape.timings)])
            costs[shape].append(own)
            queued.append(
                Queued(own, trial.search, trial.wave, _checkpointed(store, trial.job, pending.fresh))
            )
        elif not shape.fault:
            guessed += 1
    counted, keep = [trial.cost for trial in queued], pending.plan.file.keep
    stock = Stock(counted, StageFiles(store, pending.fresh))
    makespan, each = play(queued, places, stock)
    scale = 1 + guessed / max(1, len(queued))
    stored = stock.new_bytes(only_shared=keep != "stages")
    stored += sum(own.record_bytes + own.weight_bytes * (keep != "none") for own in counted)
    makespan *= 1 + guessed / max(1, len(queued), places)
    return Forecast(
        shapes=shapes,
        costs=costs,
        guessed=guessed,
        upper_bound=any(trial.wave for trial in trials),
        places=min(places, len(queued) + guessed),
        seconds=PLANNING_SECONDS + queue.start_up + makespan + REPORT_SECONDS,
        work=scale * sum(each),
        saved=scale * (sum(own.seconds for own in counted) - sum(each)),
        disk_bytes=REPORT_BYTES + _file_bytes(trials, store) + round(scale * stored),
        checkpoint_bytes=sum(sorted(own.checkpoint_bytes for own in counted)[-places:]),
    )


def _timed_as(trials: list[Trial], seconds: Callable[[Shape, Job], float]) -> list[Shape]:
    """Each trial's own shape. One that a search has yet to choose gets the dearest of that search."""
    timed: defaultdict[int | None, set[Shape]] = defaultdict(set)
    for trial in trials:
        if trial.shape.timings:
            timed[trial.search].add(trial.shape)
    dearest: dict[tuple[int | None, int], Shape] = {}

    def shape(trial: Trial) -> Shape:
        if not (trial.wave and trial.shape.timings):
            return trial.shape
        key = trial.search, len(trial.shape.timings[0].stages)
        if key not in dearest:
            rivals = [each for each in timed[trial.search] if len(each.timings[0].stages) == key[1]]
            dearest[key] = max(rivals, key=lambda each: seconds(each, trial.job))
        return dearest[key]

    return list(map(shape, trials))


def _checkpointed(store: Store, job: Job, fresh: str | None) -> float:
    with suppress(ValueError):
        if checkpoint := store.trial(job.trial_id).checkpoint(fresh):
            return checkpoint.fraction
    return 0.0


def _file_bytes(trials: list[Trial], store: Store) -> int:
    """The store keeps a copy of the files that trials name, such as a pretrained model."""
    assets = {asset for trial in trials for asset in trial.job.config.plugins.assets.values()}
    new = [asset for asset in assets if not (store.assets / asset.digest).exists()]
    return sum((asset.folder / name).stat().st_size for asset in new for name in asset.names)

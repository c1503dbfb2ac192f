"""Adds up what a sweep's remaining trials will cost, from the timings of their shapes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from statistics import fmean

from seqml.runtime.stages import Place, places, score_keys
from seqml.runtime.timing import Timing, steps_of
from tune.execution.estimate.pilots import Shape
from tune.execution.pending import Pending
from tune.records.jobs import Job
from tune.search.group_search import GroupSearch
from tune.storage.stage_files import StageFiles
from tune.storage.store import Store

SWEEP_SECONDS, SWEEP_BYTES = 5.0, 800_000
"""Planning, the tables and the report, which no pilot times."""
TRIAL_BYTES, STAGE_BYTES = 22_000, 10_000
"""Folders, small files, and what files lose by taking whole blocks of the disk."""


class Forecast:
    def __init__(self, pending: Pending, store: Store, timings: Mapping[Shape, Timing], untimed: int) -> None:
        """Add up the costs.

        `untimed` trials count as average ones, and so do those that a search has yet to choose.
        """
        self._store, self._fresh, self._keep = store, pending.fresh, pending.plan.file.keep
        self._files = StageFiles(store, pending.fresh)
        self._trained: defaultdict[str, set[int]] = defaultdict(set)
        self._scored: set[tuple[Place, str | None]] = set()
        self._stage_bytes: dict[Place, int] = {}
        self._requesters: Counter[str] = Counter()
        left, self.saved = list[float](), 0.0
        for shape, timing in timings.items():
            for job in shape.jobs:
                whole = timing.seconds(steps_of(job.config))
                saved = max(self._reused(job, timing), whole * self._checkpointed(job))
                left.append(whole - saved)
                self.saved += saved
        self.work, self.trials = sum(left) + untimed * fmean(left), len(left) + untimed
        self.longest = max(left)
        timed = {job.trial_id: (job, timing) for shape, timing in timings.items() for job in shape.jobs}
        for cell, search in pending.searches.items():
            known = [timed[job.trial_id] for job in search.jobs(cell) if job.trial_id in timed]
            self._add_later_rounds(search, cell, known or [*timed.values()])
        self.disk_bytes = self._disk_bytes(timings)

    def seconds(self, workers: int) -> float:
        """Return the work divided among the workers in whole trials, or else the longest trial."""
        return SWEEP_SECONDS + max(self.work / self.trials * math.ceil(self.trials / workers), self.longest)

    def _add_later_rounds(self, search: GroupSearch, cell: int, known: list[tuple[Job, Timing]]) -> None:
        def average(steps: int | None) -> float:
            return fmean(timing.seconds(steps or steps_of(job.config)) for job, timing in known)

        rounds = [(trials, average(steps)) for trials, steps in _later_rounds(search, cell)]
        self.trials += sum(trials for trials, _ in rounds)
        self.work += sum(trials * seconds for trials, seconds in rounds)
        if rounds:
            self.longest = max(self.longest, average(None) + sum(seconds for _, seconds in rounds))

    def _reused(self, job: Job, timing: Timing) -> float:
        """Return the seconds that it saves by the store and the trials so far, and add its own stages."""
        stored, seconds = places(job.config, job.seed, job.datasets), 0.0
        for stage, cost in zip(job.config.stages(job.datasets), timing.stages, strict=True):
            if not (place := stored.get(stage)):
                continue
            trained, training = self._trained[place.key], cost.training * steps_of(job.config) / timing.steps
            if place.steps not in trained:
                self._read_store(place, timing.setup)
            if place.steps in trained:
                seconds += cost.once + training
            else:
                beginnings = [steps / place.steps for steps in trained if steps < place.steps]
                seconds += training * max(beginnings, default=0)
                self._stage_bytes[place] = STAGE_BYTES + cost.state_bytes + cost.curve_bytes // 2
            scores = {(place, key) for key in score_keys(job.config, stage, job.datasets).values() if key}
            seconds += timing.evaluation * len(scores & self._scored)
            self._scored |= scores
            trained.add(place.steps)
            self._requesters[place.key] += 1
        return seconds

    def _read_store(self, place: Place, setup: str) -> None:
        for saved in self._files.listed(place):
            if saved.setup == setup:
                self._trained[place.key].add(saved.place.steps)
                self._scored |= {(saved.place, key) for key in self._files.scores(saved)}

    def _checkpointed(self, job: Job) -> float:
        with suppress(ValueError):
            if checkpoint := self._store.trial(job.trial_id).checkpoint(self._fresh):
                return checkpoint.fraction
        return 0.0

    def _disk_bytes(self, timings: Mapping[Shape, Timing]) -> int:
        """Return the bytes that the sweep will store.

        Frozen weights count once, and so do the files that trials name, such as a pretrained model.
        """
        stages = self._stage_bytes.items()
        trials = sum(
            size for place, size in stages if self._keep == "stages" or self._requesters[place.key] > 1
        )
        for shape, timing in timings.items():
            record = TRIAL_BYTES + timing.score_bytes + sum(stage.curve_bytes for stage in timing.stages)
            trials += len(shape.jobs) * (record if self._keep == "none" else record + timing.weight_bytes)
        frozen = 0 if self._keep == "none" else sum({timing.frozen_bytes for timing in timings.values()})
        assets = {asset for shape in timings for asset in shape.jobs[0].config.plugins.assets.values()}
        new = [asset for asset in assets if not (self._store.assets / asset.digest).exists()]
        files = sum((asset.folder / name).stat().st_size for asset in new for name in asset.names)
        timed = sum(len(shape.jobs) for shape in timings)
        return SWEEP_BYTES + frozen + files + trials * self.trials // timed


def _later_rounds(search: GroupSearch, cell: int) -> Iterator[tuple[int, int | None]]:
    """Yield a cell's trials in each round that waits for the one before, and their steps if it is a rung."""
    if not search.later():
        return
    entry, seeds = search.entry(cell), len(search.seeds)
    assert entry.search
    rungs, unchosen = entry.search.rungs, range(len(search.points), entry.search.budget)
    for points in Counter(map(search.search.basis, unchosen)).values():
        yield points * seeds, None
    for rung in rungs[1 + max(trial.rung for trial in entry.trials) :]:
        yield rung.points * seeds, rung.steps
    if final := len(search.search.final_seeds):
        yield final, rungs[-1].steps if rungs else None

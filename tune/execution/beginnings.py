"""What a sweep's jobs have in common: which stages each is to save, and which job should start next."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice

from seqml.runtime.stages import Offer, Place, SavedStage, Stage, stages, trainings
from tune.records.jobs import Job
from tune.records.manifest import Keep
from tune.storage.stage_files import StageFiles

LOOK_AHEAD = 1000
"""How many waiting jobs are searched for one that repeats nothing."""


class Beginnings:
    def __init__(self, files: StageFiles, keep: Keep) -> None:
        self._files, self._keep = files, keep
        self._stages: dict[str, list[Stage]] = {}
        self._askers: defaultdict[str, Counter[int]] = defaultdict(Counter)
        """For each line, how many unfinished jobs can start from it, by their steps."""
        self._wanted: dict[str, set[Place]] = {}
        """For each running job, the stages that it is to save, unless the store has them from its machine."""
        self._coming: dict[str, set[Place]] = {}
        """Those of them that the store does not have at all."""
        self._in_vain: set[Place] = set()
        """Those that a job has ended without, as when its state cannot be saved."""

    def add(self, jobs: list[Job]) -> list[Job]:
        for job in (job for job in jobs if job.trial_id not in self._stages):
            self._stages[job.trial_id] = trainings(job.config, job.seed, job.datasets)
            self._count(job, 1)
        return jobs

    def choose(self, waiting: Iterable[Job]) -> int | None:
        """The position of the first job that would repeat the least of what running jobs are training.

        A job is held back, even from an idle worker, only if they will leave it no training at all.
        """
        coming = defaultdict(list)
        for line, steps in set[Place]().union(*self._coming.values()) - self._in_vain:
            coming[line].append(steps)

        def is_begun(stage: Stage) -> bool:
            return any(
                stage.begins_with(line, steps) for line in stage.lines for steps in coming.get(line, ())
            )

        fewest, best = None, None
        for number, job in enumerate(islice(waiting, LOOK_AHEAD)):
            own = self._stages[job.trial_id]
            if not (repeated := sum(map(is_begun, own))):
                return number
            held = any(own[-1].steps in coming.get(line, ()) for line in own[-1].lines)
            if not held and (not fewest or repeated < fewest):
                fewest, best = repeated, number
        return best

    def started(self, job: Job, *, searching: bool) -> None:
        """While a sweep is `searching`, points to come may want any first stage."""
        self._wanted[job.trial_id], self._coming[job.trial_id] = wanted, coming = set(), set()
        for number, stage in enumerate(self._stages[job.trial_id]):
            self._files.discard_distrusted(stage)
            askers = self._askers[stage.line]
            stored = max((each.steps for each in self._files.beginnings(stage)), default=0)
            shorter = [steps for steps, count in askers.items() if count and steps < stage.steps]
            further = sum(count for steps, count in askers.items() if steps >= stage.steps) > 1
            kept = self._keep == "stages" or further or (searching and not number)
            places = {(stage.line, steps) for steps in shorter + [stage.steps] * kept}
            wanted |= places
            coming |= {place for place in places if place[1] > stored}

    def offer(self, job: Job) -> Offer:
        own = stages(job.config, job.seed, job.datasets)
        return Offer(self._files.for_trial(own), self._wanted[job.trial_id])

    def saved(self, job: Job, stage: SavedStage) -> None:
        self._files.save(stage, job.trial_id)
        for coming in self._coming.values():
            coming.discard((stage.line, stage.steps))

    def stopped(self, job: Job) -> None:
        self._in_vain |= self._coming.pop(job.trial_id)
        del self._wanted[job.trial_id]

    def ended(self, job: Job) -> None:
        self._count(job, -1)
        del self._stages[job.trial_id]

    def _count(self, job: Job, change: int) -> None:
        for stage in self._stages[job.trial_id]:
            for line in stage.lines:
                self._askers[line][stage.steps] += change
                if not self._askers[line].total():
                    del self._askers[line]

"""What a sweep's jobs have in common: which stages each is to save, and which job should start next."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice

from seqml.runtime.stages import Place, SavedStage, StoredStages, places
from tune.records.jobs import Job
from tune.records.manifest import Keep
from tune.storage.stage_files import StageFiles

LOOK_AHEAD = 1000
"""How many waiting jobs are searched for one that repeats nothing."""


class StageCache:
    def __init__(self, files: StageFiles, keep: Keep) -> None:
        self._files, self._keep = files, keep
        self._places: dict[str, list[Place]] = {}
        self._requesters: defaultdict[str, Counter[int]] = defaultdict(Counter)
        """For each key, how many unfinished jobs have such a stage, by its steps."""
        self._wanted: dict[str, set[Place]] = {}
        """For each running job, the stages that it is to save, unless the store has them from its machine."""
        self._coming: dict[str, set[Place]] = {}
        """Those of them that the store does not have at all."""
        self._unsaved: set[Place] = set()
        """Those that a job has ended without, as when its state cannot be saved."""

    def add(self, jobs: list[Job]) -> list[Job]:
        for job in (job for job in jobs if job.trial_id not in self._places):
            self._places[job.trial_id] = list(places(job.config, job.seed, job.datasets).values())
            self._count(job, 1)
        return jobs

    def choose(self, waiting: Iterable[Job]) -> int | None:
        """Return the position of the first job that would repeat the least of what running jobs are training.

        A job is held back, even from an idle worker, only if they will leave it no training at all.
        """
        coming = defaultdict(list)
        for key, steps in set[Place]().union(*self._coming.values()) - self._unsaved:
            coming[key].append(steps)

        def is_begun(place: Place) -> bool:
            return any(steps <= place.steps for steps in coming.get(place.key, ()))

        fewest, best = None, None
        for number, job in enumerate(islice(waiting, LOOK_AHEAD)):
            job_places = self._places[job.trial_id]
            if not (repeated := sum(map(is_begun, job_places))):
                return number
            held = job_places[-1].steps in coming.get(job_places[-1].key, ())
            if not held and (not fewest or repeated < fewest):
                fewest, best = repeated, number
        return best

    def started(self, job: Job, *, searching: bool) -> None:
        """Decide which stages the job is to save.

        While a sweep is `searching`, a point may come to need more steps than this job takes.
        """
        self._wanted[job.trial_id], self._coming[job.trial_id] = wanted, coming = set(), set()
        self._files.discard_distrusted(job.config, job.seed, job.datasets)
        for place in self._places[job.trial_id]:
            requesters = self._requesters[place.key]
            to_save = {steps for steps, count in requesters.items() if count and steps < place.steps}
            shared = sum(count for steps, count in requesters.items() if steps >= place.steps) > 1
            if self._keep == "stages" or shared or (searching and place.steps):
                to_save.add(place.steps)
            stored = max((saved.place.steps for saved in self._files.listed(place)), default=-1)
            wanted |= {Place(place.key, steps) for steps in to_save}
            coming |= {Place(place.key, steps) for steps in to_save if steps > stored}

    def stages_for(self, job: Job) -> StoredStages:
        return StoredStages(
            self._files.for_trial(job.config, job.seed, job.datasets), self._wanted[job.trial_id]
        )

    def saved(self, job: Job, stage: SavedStage) -> None:
        self._files.save(stage, job.trial_id)
        for coming in self._coming.values():
            coming.discard(stage.place)

    def stopped(self, job: Job) -> None:
        self._unsaved |= self._coming.pop(job.trial_id)
        del self._wanted[job.trial_id]

    def ended(self, job: Job) -> None:
        self._count(job, -1)
        del self._places[job.trial_id]

    def _count(self, job: Job, change: int) -> None:
        for key, steps in self._places[job.trial_id]:
            self._requesters[key][steps] += change
            if not self._requesters[key].total():
                del self._requesters[key]

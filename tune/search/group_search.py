"""The search of a group of cells as it goes: which points it has, and which trials it waits for."""

from __future__ import annotations

import hashlib
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from seqml.errors import InputError
from seqml.protocols.staged import ProtocolConfig
from tune.planning.cells import Cell
from tune.records.jobs import Job
from tune.records.manifest import CellEntry, PointEntry, SearchEntry, TrialEntry
from tune.records.results import StoredResult
from tune.search.scores import Score, promoted, ranked, score
from tune.search.searcher_process import TuneSampler
from tune.spec.search import Search
from tune.spec.space import Values, describe, size, walk
from tune.storage.migrations.manifests import added_keys

if TYPE_CHECKING:
    from tune.search.samplers import Sampler

MAX_REFUSED = 10_000
"""How many repeats and invalid points in a row end a walk through a finite space."""

MakeJobs = Callable[[ProtocolConfig, Sequence[int]], list[Job]]
Jobs = dict[int, list[Job]]
"""By the cell's number, a job for each seed."""


@dataclass
class Point:
    values: Values
    settings: dict[int, dict[str, Any]]
    """By the cell's number."""
    jobs: Jobs
    """With halving, those of the first rung."""
    skipped: str | None
    outcome: Score | Literal["unscored"] | None = None

    def entry(self, cell: int) -> PointEntry:
        return PointEntry(
            values=self.values, settings=self.settings[cell], skipped=self.skipped, outcome=self.outcome
        )


def search_id(cells: Sequence[Cell], search: Search) -> str:
    """Hash the search and its cells. A key that seqml has gained changes no id, while it has its default."""
    flats = [probe.flat() for cell in cells for probe in cell.probes]
    probes = [dict(item for item in flat.items() if item not in added_keys(flat).items()) for flat in flats]
    source = [code.digest] if (code := cells[0].searcher_code) else []
    described = json.dumps([search.identity(), probes, *source], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:16]


class GroupSearch:
    """The search of one cell, or of several that share their points. A point runs in each, on every seed.

    Points follow from the seed and the scores of earlier batches, never from the order that trials end in. An
    earlier run's points are taken over for as long as the scores that led to them stand. So a stored search
    needs no sampler, and a failure that is put right costs only its own trials.

    With halving, the sampler sees the first rung alone, and a rung is chosen when all of the last has ended.
    """

    def __init__(
        self, cells: dict[int, Cell], search: Search, make_jobs: MakeJobs, earlier: Mapping[str, SearchEntry]
    ) -> None:
        self.cells = cells
        self._first = first = next(iter(cells.values()))
        """All cells have its seeds, rungs and sampler."""
        self.seeds = first.seeds
        self.search = search
        self.points: list[Point] = []
        self._id = search_id(list(cells.values()), search)
        self._make_jobs = make_jobs
        before = earlier.get(self._id)
        self._recorded = before.points + before.ahead if before else []
        self._shared = {number: cell.settings() for number, cell in cells.items()}
        self._budget = search.budget
        self._scores: list[Score | None] = []
        self._seen: set[tuple[str, ...]] = set()
        self._walk = walk(search.space) if size(search.space) else iter(())
        self._sampler: Sampler | None = None
        self._searcher: TuneSampler | None = None
        if search.searcher_module:
            self._searcher = TuneSampler(search, first.searcher_code, first.recipe.lookup)
        self._skipped: str | None = None
        self._rungs = first.rungs(self._budget)
        self._reached: list[dict[int, Jobs]] = [{}]
        """For each rung so far, the jobs of its points. Without halving there is just one."""
        self._awaited: deque[Job] = deque()
        self._chosen: int | None = None
        self._final: Jobs = {}
        self._closed = False

    def advance(self, ended: Mapping[str, StoredResult]) -> list[tuple[Job, Cell, Values]]:
        """Return the new jobs that the results so far call for, with their cells and keys."""
        self._score(ended)
        new: dict[int, Jobs] = {}
        while len(self.points) < self._budget and self.search.basis(len(self.points)) <= len(self._scores):
            if point := self._next():
                new[len(self.points)] = self._reached[0][len(self.points)] = point.jobs
                self.points.append(point)
            else:
                self._budget = len(self.points)
                self._rungs = self._first.rungs(self._budget)
        if len(self.points) == self._budget:
            self._searcher = None  # so that its process can end
        while self._awaited and self._awaited[0].trial_id in ended:
            self._awaited.popleft()
        if len(self._scores) == self._budget and not self._awaited and not self._closed:
            new = self._promote(ended)
        rung = {"steps": self._rungs[len(self._reached) - 1].steps} if self._rungs else {}
        return [
            (job, self.cells[cell], self.points[number].values | rung)
            for number, by_cell in new.items()
            for cell, jobs in by_cell.items()
            for job in jobs
        ]

    def later(self) -> int:
        """Return at most how many more jobs it will ask for in each cell."""
        if self._closed:
            return 0
        runs = (
            self._budget - len(self.points) + sum(rung.points for rung in self._rungs[len(self._reached) :])
        )
        return runs * len(self.seeds) + len(self.search.final_seeds)

    def jobs(self, cell: int) -> list[Job]:
        tried = [job for rung in self._reached for jobs in rung.values() for job in jobs[cell]]
        return tried + self._final.get(cell, [])

    def entry(self, cell: int) -> CellEntry:
        """Return one of its cells in a manifest."""
        points = [point.entry(cell) for point in self.points]
        for number in range(len(self._scores), min(len(points), len(self._recorded))):
            points[number].outcome = self._recorded[number].outcome
        trials = [
            _trial(job, number, rung)
            for rung, by_point in enumerate(self._reached)
            for number, jobs in by_point.items()
            for job in jobs[cell]
        ]
        trials += [_trial(job, self._chosen, len(self._reached) - 1) for job in self._final.get(cell, [])]
        search = SearchEntry(
            id=self._id,
            sampler=self.search.sampler,
            space=describe(self.search.space),
            maximize=list(self.search.maximize),
            final_seeds=list(self.search.final_seeds),
            budget=self._budget,
            later=self.later(),
            spent=self._budget < self.search.budget,
            skipped=next(filter(None, [*(point.skipped for point in self.points), self._skipped]), None),
            points=points,
            ahead=self._recorded[len(points) :],
        )
        if self._rungs:
            search.rungs = self._rungs
        if len(self.cells) > 1:
            search.across, search.cells = list(self.search.across), list(self.cells)
        return self.cells[cell].entry(trials, search=search)

    def _promote(self, ended: Mapping[str, StoredResult]) -> dict[int, Jobs]:
        """Advance from a rung that has ended to the next, or from the last to the final seeds."""
        last, above = self._reached[-1], self._rungs[len(self._reached) :]
        numbers = list(last)
        scores = [score(_results(jobs, ended), self.search.maximize) for jobs in last.values()]
        if above and any(scores):
            best = sorted(numbers[place] for place in promoted(scores, above[0].points))
            self._reached.append({n: self._jobs(self.points[n].values, above[0].steps) for n in best})
            self._awaited.extend(job for jobs in self._reached[-1].values() for job in _all(jobs))
            return self._reached[-1]
        self._closed = True
        if not any(scores):
            return {}
        self._chosen = numbers[ranked(scores)[0]]
        for cell, jobs in last[self._chosen].items():
            self._final[cell] = self._make_jobs(jobs[0].config, self.search.final_seeds)
        return {self._chosen: self._final}

    def _jobs(self, values: Values, steps: int) -> Jobs:
        configs = {number: cell.recipe.shortened(values, steps) for number, cell in self.cells.items()}
        return {number: self._make_jobs(config, self.seeds) for number, config in configs.items()}

    def _score(self, ended: Mapping[str, StoredResult]) -> None:
        """Score the points that have ended, in order, up to the first that has not."""
        while (number := len(self._scores)) < len(self.points):
            point = self.points[number]
            if any(job.trial_id not in ended for job in _all(point.jobs)):
                return
            results = _results(point.jobs, ended)
            self._scores.append(score(results, self.search.maximize))
            if all(result.status != "failed" for result in results):
                point.outcome = self._scores[-1] or "unscored"
            before = self._recorded[number].outcome if number < len(self._recorded) else None
            if before not in (None, point.outcome):  # so the points that it led to no longer follow
                basis = self.search.basis
                self._recorded = [entry for n, entry in enumerate(self._recorded) if basis(n) <= number]

    def _next(self) -> Point | None:
        """Return the next point that is valid and new, or None if the space is spent."""
        number = len(self.points)
        self._skipped = self._recorded[number].skipped if number < len(self._recorded) else None
        for _, values in zip(range(MAX_REFUSED), self._candidates(number), strict=False):
            try:
                point = self._point(values)
            except InputError as error:
                self._skipped = self._skipped or str(error)
                continue
            if (trials := tuple(jobs[0].trial_id for jobs in point.jobs.values())) not in self._seen:
                self._seen.add(trials)
                return point
        return None

    def _point(self, values: Values) -> Point:
        """Make the point, which has to be valid in every cell and on every rung."""
        point = Point(values, {}, {}, self._skipped)
        for number, cell in self.cells.items():
            shared = self._shared[number]
            config = first = cell.recipe.config(values)[0]
            if halving := self.search.halving:
                ladder = halving.ladder(shared["steps"])[:-1]
                first, *_ = (cell.recipe.shortened(values, steps) for steps in ladder)
            point.jobs[number] = self._make_jobs(first, self.seeds)
            flat = config.fitted(point.jobs[number][0].datasets).flat()
            point.settings[number] = dict(item for item in flat.items() if item not in shared.items())
        return point

    def _candidates(self, number: int) -> Iterator[Values]:
        if self.search.sampler != "grid":
            if number < len(self._recorded):
                yield self._recorded[number].values
                del self._recorded[number:]  # it was refused, so the data has changed
            points = [point.values for point in self.points]
            if self._searcher:
                yield from self._searcher.draws(points, self._scores)
            if self._sampler is None:
                from tune.search.samplers import Sampler

                self._sampler = Sampler(self.search)
            yield from self._sampler.draws(points, self._scores)
        for values in self._walk:  # noqa: UP028 (`yield from` would close the walk along with this generator)
            yield values


def _all(jobs: Jobs) -> Iterable[Job]:
    return (job for of_cell in jobs.values() for job in of_cell)


def _results(jobs: Jobs, ended: Mapping[str, StoredResult]) -> list[StoredResult]:
    return [ended[job.trial_id].with_domain_names(getattr(job.config, "domains", ())) for job in _all(jobs)]


def _trial(job: Job, point: int | None, rung: int) -> TrialEntry:
    return TrialEntry(seed=job.seed, trial_id=job.trial_id, point=point, **{"rung": rung} if rung else {})

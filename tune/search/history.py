"""A search as its manifest and the stored results show it, finished or not."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from tune.records.manifest import PROBLEM_KEYS, CellEntry, SearchEntry, TrialEntry, problem_of
from tune.records.metrics import parse_objective
from tune.records.results import StoredResult
from tune.records.wording import count, label
from tune.search.scores import Score, front, ranked, score
from tune.spec.space import restore, size

UNENDED = ("pending", "cancelled", "missing")


@dataclass(frozen=True)
class TriedPoint:
    settings: dict[str, Any]
    """Those that it has in all the search's cells."""
    values: dict[str, Any]
    trials: list[TrialEntry]
    results: list[StoredResult]
    """These two are of the highest rung that it has reached."""
    scores: list[Score | None]
    """On each rung that it has reached. A search without halving has one rung."""
    at_top: bool
    passed_over: bool
    """Whether a higher rung has been chosen, without it."""

    @property
    def score(self) -> Score | None:
        """Its score at the cell's full steps."""
        return self.scores[-1] if self.at_top else None

    @property
    def status(self) -> str:
        statuses = {result.status for result in self.results}
        for worst in ("missing", "pending", "cancelled", "failed", "diverged"):
            if worst in statuses:
                return worst
        if not self.scores[-1]:
            return "unscored"
        return "done" if self.at_top else "stopped" if self.passed_over else "pending"

    @property
    def seeds(self) -> set[int]:
        return {trial.seed for trial in self.trials}

    @property
    def seeds_done(self) -> int:
        """How many seeds are done in every cell."""
        pairs = zip(self.trials, self.results, strict=True)
        return len(self.seeds - {trial.seed for trial, result in pairs if result.status != "done"})

    def mean(self, name: str) -> float:
        """Return the mean over its trials, or NaN unless all have it at the cell's full steps."""
        return ((self.at_top and score(self.results, [name])) or [math.nan])[0]


class History:
    """The search that these cells share, which is usually one cell's."""

    def __init__(
        self, cells: Sequence[CellEntry], search: SearchEntry, results: Mapping[str, StoredResult]
    ) -> None:
        self._cells = cells
        self.search = search
        self.objectives = dict(map(parse_objective, search.maximize))
        """Each objective's metric, with -1 if it is minimised."""
        self._final = [trial for cell in cells for trial in cell.trials if trial.seed in search.final_seeds]
        self._rung = max((trial.rung for cell in cells for trial in cell.trials), default=0)
        tried = [defaultdict[int, dict[int, list[TrialEntry]]](dict, {0: {}}) for _ in search.points]
        for place, cell in enumerate(cells):
            for trial in cell.trials:
                if trial.seed not in search.final_seeds:
                    tried[trial.point or 0][trial.rung].setdefault(place, []).append(trial)
        self.points = [self._point(number, rungs, results) for number, rungs in enumerate(tried)]
        self._statuses = Counter(point.status for point in self.points)
        self.ended = len(self.points) - sum(self._statuses[status] for status in UNENDED)
        self.front = front([point.score for point in self.points])
        best = next(iter(self.front), None)
        self.chosen: int | None = self._final[0].point if self._final else best
        # A failed point may have run again since the manifest named the trials on the final seeds.
        confirmed = best is None or not search.final_seeds or (bool(self._final) and self.chosen == best)
        self.finished = self.ended == search.budget and confirmed

    def _point(
        self, number: int, rungs: dict[int, dict[int, list[TrialEntry]]], results: Mapping[str, StoredResult]
    ) -> TriedPoint:
        """Make a point from its trials, which are given by rung and then by the cell's place."""
        settings, rung = [cell.settings_at(number) for cell in self._cells], max(rungs)
        by_rung = [
            [
                results[trial.trial_id].with_domain_names(settings[place].get("domains", ()))
                for place, trials in by_cell.items()
                for trial in trials
            ]
            for by_cell in rungs.values()
        ]
        return TriedPoint(
            settings=dict(item for item in settings[0].items() if all(item in s.items() for s in settings)),
            values=self.search.points[number].values,
            trials=[trial for trials in rungs[rung].values() for trial in trials],
            results=by_rung[-1],
            scores=[score(results, self.search.maximize) for results in by_rung],
            at_top=rung + 1 >= len(self.search.rungs),
            passed_over=rung < self._rung,
        )

    def objective_values(self, point: TriedPoint, rung: int | None = None) -> list[float]:
        """Return its score on that rung, or else the last, with its metrics' own signs.

        It is empty if it has none.
        """
        signed = point.score if rung is None else point.scores[rung] if rung < len(point.scores) else None
        return [sign * v for sign, v in zip(self.objectives.values(), signed or (), strict=False)]

    def lower_rung_values(self, point: TriedPoint) -> dict[str, float]:
        """Return its scores on the rungs below the last, each under a name such as `val_acc@50`, or NaN."""
        return {
            f"{name}@{rung.steps}": value
            for number, rung in reversed(list(enumerate(self.search.rungs[:-1])))
            for name, value in zip_longest(
                self.objectives, self.objective_values(point, number), fillvalue=math.nan
            )
        }

    def steps(self, point: TriedPoint) -> int | None:
        """Return the steps of its highest rung."""
        rungs = self.search.rungs
        return rungs[len(point.scores) - 1].steps if rungs else point.settings.get("steps")

    def order(self) -> list[int]:
        """Return the Pareto front, and then each rung from the highest, best first."""
        order = list(self.front)
        for rung in range(self._rung, -1, -1):
            scores = {
                n: point.scores[rung] for n, point in enumerate(self.points) if rung < len(point.scores)
            }
            numbers = list(scores)
            order += [*(numbers[place] for place in ranked(list(scores.values()))), *numbers]
        return list(dict.fromkeys(order))

    def title(self, number: int) -> str:
        """Name the search, given its first cell's row in the summary."""
        cell, across = self._cells[0], self.search.across
        axes = {key: cell.settings.get(key) for key in cell.axes if key not in across}
        return f"cell {number} {label(cell.variant, axes)}".strip() + self.across

    @property
    def across(self) -> str:
        """The words that follow the name of a shared search."""
        return f" across {', '.join(self.search.across)}" if self.search.across else ""

    def reported(self, cell: CellEntry) -> CellEntry:
        """Return one of its cells as if the sweep file held the chosen point, or the best so far."""
        if self.chosen is None:
            return cell.model_copy(update={"trials": []})
        if self.search.final_seeds:
            trials = [trial for trial in cell.trials if trial.seed in self.search.final_seeds]
        else:
            trials = [
                trial for trial in cell.trials if (trial.point, trial.rung) == (self.chosen, self._rung)
            ]
        return cell.model_copy(update={"settings": cell.settings_at(self.chosen), "trials": trials})

    def notes(self) -> list[str]:
        search = self.search
        standing = [point for point in self.points if not point.passed_over]
        places = len(standing) if self._rung else search.budget
        at = f" at {count(search.rungs[self._rung].steps, 'step')}" if search.rungs else ""
        if missing := self._statuses["missing"]:
            notes = [f"{missing:,} of {count(len(self.points), 'point')} missing"]
        elif not self.finished:
            ended = sum(all(result.status not in UNENDED for result in point.results) for point in standing)
            notes = [f"searching: {ended:,} of {count(places, 'point')}{at}"]
        elif self.chosen is None:
            notes = [f"none of {count(places, 'point')}{at} has a score"]
        else:
            notes = [f"best of {count(self.ended, 'point')} by {search.maximize[0]}{self.across}"]
            if at:
                notes.append(f"halved to {places:,}{at}")
        if len(search.maximize) > 1 and self.front:
            notes.append(f"{len(self.front):,} on the Pareto front")
        notes += [
            f"{count(n, 'point')} {status}"
            for status in ("diverged", "failed", "unscored")
            if (n := self._statuses[status])
        ]
        done = [result for point in self.points for result in point.results if result.status == "done"]
        if absent := [n for n in self.objectives if done and all(n not in result.metrics for result in done)]:
            notes.append("no trial has " + " or ".join(absent))
        whole = size(restore(search.space))
        if search.sampler == "grid" and search.budget < (whole or 0) and not search.spent:
            notes.append(f"only the start of a grid of {whole:,}")
        if self._final:
            notes.append("reported on final seeds")
        problems = [problem_of(self._cells[0].settings_at(n)) for n in range(len(self.points))]
        keys = [key for key in PROBLEM_KEYS if any(problem[key] != problems[0][key] for problem in problems)]
        if "unseen" in search.space and "val_unseen_acc" in self.objectives:
            keys.append("unseen")
        if keys:
            notes.append("search changes the problem: " + ", ".join(keys))
        if search.skipped:
            notes.append(f"invalid points skipped ({search.skipped})")
        return notes

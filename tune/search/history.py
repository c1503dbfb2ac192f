"""A searched cell as its manifest and the stored results show it, finished or not."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tune.records.manifest import PROBLEM_KEYS, CellEntry, SearchEntry, TrialEntry
from tune.records.metrics import signed
from tune.records.results import StoredResult
from tune.records.wording import count, label
from tune.search.scores import Score, front, score
from tune.spec.space import restore, size


@dataclass(frozen=True)
class TriedPoint:
    settings: dict[str, Any]
    values: dict[str, Any]
    trials: list[TrialEntry]
    records: list[StoredResult]
    score: Score | None

    @property
    def status(self) -> str:
        statuses = {record.status for record in self.records}
        worst = next(
            (each for each in ("missing", "pending", "failed", "diverged") if each in statuses), None
        )
        return worst or ("done" if self.score else "unscored")

    @property
    def seeds_done(self) -> int:
        return sum(record.status == "done" for record in self.records)

    def mean(self, figure: str) -> float:
        """Over its seeds, or NaN unless all have it."""
        return (score(self.records, [figure]) or [math.nan])[0]


class History:
    def __init__(self, cell: CellEntry, search: SearchEntry, results: Mapping[str, StoredResult]) -> None:
        self._cell = cell
        self.search = search
        self.objectives = dict(map(signed, search.maximize))
        """Each objective's figure, with -1 if it is minimised."""
        self._final = [trial for trial in cell.trials if trial.seed in search.final_seeds]
        groups: list[list[TrialEntry]] = [[] for _ in search.points]
        for trial in cell.trials[: len(cell.trials) - len(self._final)]:
            groups[trial.point or 0].append(trial)
        self.points: list[TriedPoint] = []
        for point, trials in zip(search.points, groups, strict=True):
            settings = cell.settings | point.settings
            records = [results[trial.trial_id].spelt(settings.get("domains", ())) for trial in trials]
            self.points.append(
                TriedPoint(settings, point.values, trials, records, score(records, search.maximize))
            )
        self._statuses = Counter(point.status for point in self.points)
        self.ended = len(self.points) - self._statuses["pending"] - self._statuses["missing"]
        self.front = front([point.score for point in self.points])
        best = next(iter(self.front), None)
        self.chosen: int | None = self._final[0].point if self._final else best
        # A failed point may have run again since the manifest named the trials on the final seeds.
        confirmed = best is None or not search.final_seeds or (bool(self._final) and self.chosen == best)
        self.finished = self.ended == search.budget and confirmed

    def figures(self, point: TriedPoint) -> list[float]:
        """The point's score, with the signs that its figures have. Empty if it has none."""
        return [sign * v for sign, v in zip(self.objectives.values(), point.score or (), strict=False)]

    def title(self, number: int) -> str:
        """Given the cell's row in the summary."""
        cell = self._cell
        axes = {key: cell.settings.get(key) for key in cell.axes}
        return f"cell {number} {label(cell.variant, axes)}".strip()

    def reported(self) -> CellEntry:
        """The cell as if the chosen point, or the best so far, had been written into the sweep file."""
        if self.chosen is None:
            return self._cell.model_copy(update={"trials": []})
        best = self.points[self.chosen]
        trials = self._final if self.search.final_seeds else best.trials
        return self._cell.model_copy(update={"settings": best.settings, "trials": trials})

    def notes(self) -> list[str]:
        search = self.search
        if missing := self._statuses["missing"]:
            notes = [f"{missing:,} of {count(len(self.points), 'point')} missing"]
        elif not self.finished:
            notes = [f"searching: {self.ended:,} of {count(search.budget, 'point')}"]
        elif self.chosen is None:
            notes = [f"none of {count(self.ended, 'point')} has a score"]
        else:
            notes = [f"best of {count(self.ended, 'point')} by {search.maximize[0]}"]
        if len(search.maximize) > 1 and self.front:
            notes.append(f"{len(self.front):,} on the Pareto front")
        notes += [
            f"{count(n, 'point')} {status}"
            for status in ("diverged", "failed", "unscored")
            if (n := self._statuses[status])
        ]
        done = [record for point in self.points for record in point.records if record.status == "done"]
        if absent := [n for n in self.objectives if done and all(n not in each.metrics for each in done)]:
            notes.append("no trial has " + " or ".join(absent))
        whole = size(restore(search.space))
        if search.sampler == "grid" and search.budget < (whole or 0) and not search.spent:
            notes.append(f"only the start of a grid of {whole:,}")
        if self._final:
            notes.append("reported on final seeds")
        problem = (*PROBLEM_KEYS, *["unseen"] * ("val_unseen_acc" in self.objectives))
        if keys := [key for key in search.space if key in problem]:
            notes.append("search changes the problem: " + ", ".join(keys))
        if search.skipped:
            notes.append(f"invalid points skipped ({search.skipped})")
        return notes

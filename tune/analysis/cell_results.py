"""A cell with its results, as comparisons see it."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

from tune.analysis.names import Names
from tune.planning.matching import SweptCell
from tune.records.manifest import PROBLEM_KEYS, problem_of
from tune.records.metrics import Metric
from tune.records.results import StoredResult, mixed_marks

SWEEP, HASH = "sweep", "hash."
"""Keys in a table of several sweeps: a cell's sweeps, and with a name, the hash of what that meant there."""


@dataclass(frozen=True, eq=False)
class CellResults(SweptCell):
    done: dict[int, StoredResult] = field(default_factory=dict)
    """By seed."""
    complete: bool = False
    aliases: Mapping[str, str] = field(default_factory=dict)
    """For each spelling of a data set's name or path, the sweep's first spelling of it."""
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    """Its protocol's metrics by name, the leading one first. Another protocol may mean another by a name."""
    names: Names = field(default_factory=Names)

    @cached_property
    def name(self) -> str:
        keys = {key: self.settings.get(key) for key in self.axes if key != "protocol"}
        method = self.settings.get("method", "the sweep's cell")
        return self.names.label(self.variant, keys) or self.names.value(method)

    @property
    def lead(self) -> Metric:
        """The leading metric.

        It is nameless while only a trial can tell its protocol's metrics, and none is done.
        """
        return self.metric(next(iter(self.metrics), ""))

    def metric(self, name: str) -> Metric:
        """Return the metric of this name, even if no result has it yet."""
        return self.metrics.get(name) or Metric(name, name, 0, built_in=False)

    def has(self, metric: Metric) -> bool:
        return self.metrics.get(metric.name) == metric

    @property
    def has_mean_curve(self) -> bool:
        """Whether it is scored along sequences of tasks from one data set, even if no trial has ended."""
        return "dataset" in self.settings or "dataset" in self.searched

    @property
    def growing(self) -> bool:
        return self.has_mean_curve and self.settings.get("labels") == "growing"

    @property
    def fits_decay(self) -> bool:
        """Tau needs every score along the sequence, and a chance level that stays."""
        return self.has_mean_curve and not self.growing and self.settings.get("score_every", 1) == 1

    @cached_property
    def signed_mean(self) -> float:
        """Its mean of the leading metric, negated if lower is better. Without one it is the worst."""
        scores = self.scores(self.lead.name).values()
        return self.lead.direction * fmean(scores) if scores else -math.inf

    @cached_property
    def problem(self) -> tuple[Hashable, ...]:
        """Its value for each of the `PROBLEM_KEYS`. Only cells on one problem compete."""
        data = self._data(data_names(self.settings))
        settings = self.settings | {key: data for key in ("dataset", "domains") if key in self.settings}
        return tuple(problem_of(settings).values())

    def problem_for(self, metric: str) -> tuple[Hashable, ...]:
        """Return the problem, and then the unseen data sets if they decide the metric."""
        unseen = self.settings.get("unseen", ()) if metric == "unseen_acc" else ()
        return *self.problem, self._data(unseen)

    def _data(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(
            sorted(self.aliases.get(name, name) + self.settings.get(HASH + name, "") for name in names)
        )

    @cached_property
    def pins(self) -> frozenset[str]:
        return frozenset(result.checksum for result in self.done.values())

    def scores(self, metric: str) -> dict[int, float]:
        """Return the metric by seed.

        It is empty if any seed lacks the metric, since the rest would be a biased sample.
        """
        values = {seed: result.metrics.get(metric) for seed, result in self.done.items()}
        known = {seed: value for seed, value in values.items() if value is not None}
        return known if len(known) == len(values) else {}


def seed_means(cells: Iterable[CellResults], metric: str) -> list[float]:
    """Return the metric's mean over the cells, for each seed that they all have."""
    scores = [cell.scores(metric) for cell in cells]
    seeds = sorted(set(scores[0]).intersection(*scores))
    return [fmean(by_seed[seed] for by_seed in scores) for seed in seeds]


def data_names(settings: Mapping[str, Any]) -> list[str]:
    return [settings["dataset"]] if "dataset" in settings else list(settings.get("domains", ()))


def caveats(pairs: Iterable[Iterable[CellResults]], metric: str = "") -> str | None:
    """Return what else differs between the cells that are compared, and may explain the difference."""
    keys: dict[str, None] = {}
    marks: set[str] = set()
    for cells in map(list, pairs):
        columns = zip((*PROBLEM_KEYS, "unseen"), *(cell.problem_for(metric) for cell in cells), strict=True)
        keys |= {key: None for key, *values in columns if len({*values}) > 1}
        marks.update(mixed_marks(result for cell in cells for result in cell.done.values()))
    problems = [f"another problem ({', '.join(keys)})"] if keys else []
    return "; ".join(problems + sorted(marks)) or None

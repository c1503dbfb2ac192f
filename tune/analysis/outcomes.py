"""A sweep's cells as comparisons see them."""

import json
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tune.records.manifest import PROBLEM_KEYS
from tune.records.results import StoredResult, mixed
from tune.text import label

METRICS = {"acc": "ACC", "bwt": "BWT", "tau": "tau"}

SEARCHED = "searched"
"""The value of a key that the cell tunes for itself."""
ORDER = "order"
"""`domains` counts as two keys, the set and its order, since order does not apply to every method."""


@dataclass(frozen=True, eq=False)
class Outcome:
    number: int
    """Its row in the summary."""
    variants: list[str]
    axes: list[str]
    settings: dict[str, Any]
    """For a searched cell, those of the chosen point."""
    varied: list[str]
    searched: Collection[str] = ()
    ordered: bool = True
    done: dict[int, StoredResult] = field(default_factory=dict)
    """By seed."""
    complete: bool = False
    aliases: Mapping[str, str] = field(default_factory=dict)
    """For each spelling of a data set's name or path, the sweep's first spelling of it."""

    @property
    def variant(self) -> str | None:
        return next(iter(self.variants), None)

    @property
    def protocol(self) -> str:
        return str(self.settings["protocol"])

    @cached_property
    def problem(self) -> tuple[Hashable, ...]:
        """Its value for each of the `PROBLEM_KEYS`. Only cells on one problem compete."""
        data = tuple(sorted(self.aliases.get(name, name) for name in data_names(self.settings)))
        own = self.settings | {key: data for key in ("dataset", "domains") if key in self.settings}
        return tuple(map(own.get, PROBLEM_KEYS))

    @cached_property
    def name(self) -> str:
        keys = {key: self.settings.get(key) for key in self.axes if key != "protocol"}
        return label(self.variant, keys) or self.settings.get("method", "the sweep's cell")

    @cached_property
    def swept(self) -> dict[str, Hashable]:
        """Its value for each key that the sweep varies and that applies to it."""
        values: dict[str, Hashable] = {"protocol": self.protocol}
        for key in self.varied:
            if key in self.searched:
                values[key] = SEARCHED
            elif key == "domains" and key in self.settings:
                values[key] = tuple(sorted(self.settings[key]))
                if self.ordered:
                    values[ORDER] = tuple(self.settings[key])
            elif key in self.settings:
                value = self.settings[key]
                values[key] = json.dumps(value, sort_keys=True) if isinstance(value, list | dict) else value
        return values

    def scores(self, metric: str) -> dict[int, float]:
        """By seed. Empty if any seed lacks the metric, since the rest would be a biased sample."""
        values = {seed: record.metrics.get(metric) for seed, record in self.done.items()}
        known = {seed: value for seed, value in values.items() if value is not None}
        return known if len(known) == len(values) else {}


def data_names(settings: Mapping[str, Any]) -> list[str]:
    return [settings["dataset"]] if "dataset" in settings else list(settings.get("domains", ()))


def caveats(pairs: Iterable[Iterable[Outcome]]) -> str | None:
    """What else differs between the cells that are compared, and may explain the difference."""
    keys: dict[str, None] = {}
    marks: set[str] = set()
    for cells in map(list, pairs):
        columns = zip(PROBLEM_KEYS, *(cell.problem for cell in cells), strict=True)
        keys |= {key: None for key, *values in columns if len({*values}) > 1}
        marks.update(mixed(result for cell in cells for result in cell.done.values()))
    return "; ".join([f"another problem ({', '.join(keys)})"] * bool(keys) + sorted(marks)) or None


def values_of(outcomes: Iterable[Outcome]) -> dict[str, list[Hashable]]:
    """Each key that takes several values among these cells, and the values, in the file's order."""
    seen: dict[str, dict[Hashable, None]] = {}
    for outcome in outcomes:
        for key, value in outcome.swept.items():
            seen.setdefault(key, {})[value] = None
    return {key: list(values) for key, values in seen.items() if len(values) > 1}


class Matcher:
    """Finds the candidates that agree with a cell on every key that they share, but for `ignored`."""

    def __init__(self, candidates: Iterable[Outcome], ignored: Collection[str]) -> None:
        self._ignored = {*ignored, ORDER} if "domains" in ignored else set(ignored)
        self._kinds: dict[tuple[str, ...], list[Outcome]] = {}
        self._indexes: dict[Hashable, dict[Hashable, list[Outcome]]] = {}
        for candidate in candidates:
            self._kinds.setdefault(tuple(candidate.swept), []).append(candidate)

    def __call__(self, cell: Outcome) -> list[Outcome]:
        found: list[Outcome] = []
        for kind, candidates in self._kinds.items():
            shared = tuple(key for key in kind if key in cell.swept and key not in self._ignored)
            if (index := self._indexes.get((kind, shared))) is None:
                index = self._indexes[kind, shared] = {}
                for candidate in candidates:
                    index.setdefault(tuple(map(candidate.swept.get, shared)), []).append(candidate)
            found += index.get(tuple(map(cell.swept.get, shared)), ())
        return found

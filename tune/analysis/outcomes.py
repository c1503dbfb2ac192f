"""A sweep's cells as comparisons see them."""

import json
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tune.store import Record
from tune.text import label

METRICS = {"acc": "ACC", "bwt": "BWT", "tau": "tau"}
PROBLEM = ("protocol", "dataset", "ways", "shots", "eval_length")
"""With the set of domains, what two cells must share for one to beat the other."""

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
    done: dict[int, Record] = field(default_factory=dict)
    """By seed."""
    trial_ids: list[str] = field(default_factory=list)
    """Of those that are done."""
    complete: bool = False

    @classmethod
    def of(
        cls,
        number: int,
        cell: dict[str, Any],
        varied: list[str],
        results: Mapping[str, Record],
        complete: bool,
    ) -> "Outcome":
        done = [trial for trial in cell["trials"] if results[trial["trial_id"]]["status"] == "done"]
        return cls(
            number,
            cell["variants"],
            cell["axes"],
            cell["settings"],
            varied,
            searched=tuple(cell.get("search", {}).get("space", ())),
            ordered=cell.get("ordered", True),
            done={trial["seed"]: results[trial["trial_id"]] for trial in done},
            trial_ids=[trial["trial_id"] for trial in done],
            complete=complete,
        )

    @property
    def variant(self) -> str | None:
        return next(iter(self.variants), None)

    @property
    def protocol(self) -> str:
        return str(self.settings["protocol"])

    @property
    def problem(self) -> Hashable:
        return (*map(self.settings.get, PROBLEM), *sorted(self.settings.get("domains", ())))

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
        values = {seed: record["metrics"].get(metric) for seed, record in self.done.items()}
        return {} if None in values.values() else values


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

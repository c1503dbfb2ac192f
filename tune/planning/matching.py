"""Which cells are otherwise equal, and so which is a cell's baseline."""

import json
import math
import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from seqml.config.fields import choices
from seqml.errors import InputError
from tune.records.wording import label, show
from tune.spec.origin import at

SEARCHED = "searched"
"""The value of a key that the cell tunes for itself."""
ORDER = "order"
"""`domains` counts as two keys, the set and its order, since order does not apply to every method."""


@dataclass(frozen=True, eq=False)
class SweptCell:
    """A cell by its place among the others."""

    number: int
    """Its row in the summary."""
    variants: list[str]
    axes: list[str]
    settings: dict[str, Any]
    """For a searched cell, those of the chosen point."""
    varied: list[str]
    searched: Collection[str] = ()
    ordered: bool = True

    @property
    def variant(self) -> str | None:
        return next(iter(self.variants), None)

    @property
    def protocol(self) -> str:
        return str(self.settings["protocol"])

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
                if isinstance(value, list):
                    value = json.dumps(value, sort_keys=True)
                values[key] = show(value) if isinstance(value, dict) else value
        return values


C = TypeVar("C", bound=SweptCell)


def values_of(cells: Iterable[SweptCell]) -> dict[str, list[Hashable]]:
    """Return each key that takes several values among these cells, and the values, in the file's order."""
    seen: dict[str, dict[Hashable, None]] = {}
    for cell in cells:
        for key, value in cell.swept.items():
            seen.setdefault(key, {})[value] = None
    return {key: list(values) for key, values in seen.items() if len(values) > 1}


class Matcher(Generic[C]):
    """An index of the candidates that agree with a cell on every shared key, but for `ignored`."""

    def __init__(self, candidates: Iterable[C], ignored: Collection[str]) -> None:
        self._ignored = {*ignored, ORDER} if "domains" in ignored else set(ignored)
        self._kinds: dict[tuple[str, ...], list[C]] = {}
        self._indexes: dict[Hashable, dict[Hashable, list[C]]] = {}
        for candidate in candidates:
            self._kinds.setdefault(tuple(candidate.swept), []).append(candidate)

    def __call__(self, cell: C) -> list[C]:
        matches: list[C] = []
        for kind, candidates in self._kinds.items():
            shared = tuple(key for key in kind if key in cell.swept and key not in self._ignored)
            if (index := self._indexes.get((kind, shared))) is None:
                index = self._indexes[kind, shared] = {}
                for candidate in candidates:
                    index.setdefault(tuple(map(candidate.swept.get, shared)), []).append(candidate)
            matches += index.get(tuple(map(cell.swept.get, shared)), ())
        return matches


def near(one: Any, other: Any) -> bool:
    """Return whether they are equal but for floating-point noise, as 1e-5 and 9.999999999999999e-06 are."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(near, one, other))
    if isinstance(one, float) and type(other) in (int, float) and abs(other) < 1e300:
        return math.isclose(one, other, rel_tol=1e-11)
    return bool(one == other)


def baselines_in(cells: Sequence[C], selector: Mapping[str, Any]) -> list[C]:
    """Return the cells that have exactly these settings or, if there are none, have them but for noise."""

    def has(cell: C, key: str, value: Any, same: Callable[[Any, Any], bool]) -> bool:
        if key == "variant":
            return value in cell.variants
        if key == "domains" and not cell.ordered and key not in cell.searched and isinstance(value, list):
            return sorted(map(str, value)) == sorted(cell.settings.get(key, ()))
        return key in cell.settings and key not in cell.searched and same(cell.settings[key], value)

    def matching(same: Callable[[Any, Any], bool]) -> list[C]:
        return [cell for cell in cells if all(has(cell, *item, same) for item in selector.items())]

    return (matching(operator.eq) or matching(near)) if selector else []


def baselines_for(cells: Sequence[C], selector: Mapping[str, Any]) -> dict[C, list[C]]:
    """Map each cell that is no baseline to the baselines that match it on every key that they share."""
    baselines = dict.fromkeys(baselines_in(cells, selector))
    ignored = set(selector) - {"protocol"}
    if "variant" in selector:
        # What all of a variant's cells have in common is what the other variants change.
        varying = values_of(baselines).keys() | {"protocol"}
        varying |= {"domains"} if ORDER in varying else set()
        ignored |= {key for cell in baselines for key in cell.swept} - varying
    match = Matcher(baselines, ignored)
    return {cell: match(cell) for cell in cells if cell not in baselines}


def check_selector(cells: Sequence[C], selector: Mapping[str, Any], where: str) -> None:
    known = dict.fromkeys(["variant", *(key for cell in cells for key in cell.settings)])
    for key in selector:
        if key not in known:
            with at(where, key):
                raise InputError(f"{where}: no cell has the key {key!r}. {choices(key, known)}")
    if not baselines_in(cells, selector):
        raise InputError(f"{where}: no cell has {label(None, dict(selector))}")


def check_baseline(
    cells: Sequence[C], selector: Mapping[str, Any], where: str = "baseline", of: Collection[C] | None = None
) -> None:
    """Refuse an ambiguous baseline. `of` has the cells that are measured from it, if not all are."""
    check_selector(cells, selector, where)
    for cell, matches in baselines_for(cells, selector).items():
        # Joint training stands beside every order, and naming one would mislead for all other cells.
        if len(matches) > 1 and (of is None or cell in of) and (keys := list(values_of(matches))) != [ORDER]:
            missing = ", ".join("domains" if key == ORDER else key for key in keys) or "variant"
            raise InputError(
                f"{where}: it is ambiguous for the cell {cell.name}, which matches both {matches[0].name} "
                f"and {matches[1].name}. Add {missing} to {'the baseline' if of is None else where}."
            )

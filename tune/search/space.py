"""The values that a search may give its keys."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from seqml.errors import InputError
from tune.grid import read_axis
from tune.text import choices, show

RANGE_KEYS = ("low", "high", "log", "step")
MAX_VALUES = 10_000
MAX_END = 1e15
DIGITS = 4
"""A drawn number keeps this many significant digits, so that it can be typed again."""

Values = dict[str, Any]
"""A point: a value for each key of its space."""


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False
    step: float | None = None
    whole: bool = False
    """Whether the setting takes whole numbers. It is known once the range meets a cell."""

    def for_whole_numbers(self) -> "Range":
        return replace(self, low=int(self.low), high=int(self.high), step=int(self.step or 1), whole=True)

    def steps(self) -> Fraction:
        """How many steps lead from one end to the other, reckoned in decimals as they were typed."""
        return (_decimal(self.high) - _decimal(self.low)) / _decimal(self.step or 1)

    def at(self, index: int) -> float:
        value = _decimal(self.low) + index * _decimal(self.step or 1)
        return int(value) if self.whole else float(value)

    def tidy(self, drawn: float) -> float:
        if self.step:
            return self.at(round((drawn - self.low) / self.step))
        shared = int(
            math.log10(max(abs(self.low), abs(self.high), self.high - self.low) / (self.high - self.low))
        )
        return float(min(max(float(f"{drawn:.{DIGITS + shared}g}"), self.low), self.high))


Dimension = list[Any] | Range
Space = dict[str, Dimension]


def _decimal(number: float) -> Fraction:
    return Fraction(str(number))


def corners(dimension: Dimension) -> list[Any]:
    """The values that the user wrote."""
    return [dimension.low, dimension.high] if isinstance(dimension, Range) else dimension


def size(space: Space) -> int | None:
    """How many points there are, or None if some key is continuous."""
    if any(isinstance(each, Range) and not each.step for each in space.values()):
        return None
    return math.prod(map(_length, space.values()))


def _length(dimension: Dimension) -> int:
    return int(dimension.steps()) + 1 if isinstance(dimension, Range) else len(dimension)


def walk(space: Space) -> Iterator[Values]:
    """Every point of a finite space, on demand. The last key changes fastest."""
    lengths = {key: _length(dimension) for key, dimension in space.items()}
    for number in range(math.prod(lengths.values())):
        values = {}
        for key, dimension in reversed(space.items()):
            number, index = divmod(number, lengths[key])
            values[key] = dimension.at(index) if isinstance(dimension, Range) else dimension[index]
        yield dict(reversed(values.items()))


def describe(space: Space) -> dict[str, Any]:
    """The space as JSON values, from which `restore` makes it again."""
    return {key: vars(each) if isinstance(each, Range) else each for key, each in space.items()}


def restore(described: dict[str, Any]) -> Space:
    return {key: Range(**each) if isinstance(each, dict) else each for key, each in described.items()}


def read_dimension(key: str, given: Any, where: str) -> Dimension:
    if key == "protocol":
        raise InputError(f"{where}: the protocols' scores cannot be compared. Put it in the grid.")
    if isinstance(given, dict) and key != "domains":
        return _range(given, where)
    if given is None or given == []:
        raise InputError(f"{where} needs a list of values, or a range such as {{low: 1, high: 10}}")
    axis = read_axis(key, given, where)
    if len(axis) > MAX_VALUES:
        raise InputError(f"{where} has {len(axis):,} values, and the limit is {MAX_VALUES:,}")
    values, seen = list(axis), set()
    for value in values:
        if isinstance(value, dict):
            raise InputError(f"{where} lists a mapping. Search each of a method's options by its own key.")
        if (text := json.dumps(value)) in seen:
            raise InputError(f"{where} lists {show(value)} twice")
        seen.add(text)
    return values


def _range(given: dict[str, Any], where: str) -> Range:
    for key, value in given.items():
        if key not in RANGE_KEYS:
            raise InputError(f"{where} has an unknown key {key!r}. {choices(key, RANGE_KEYS)}")
        if key == "log":
            if not isinstance(value, bool):
                raise InputError(f"{where}.log must be true or false, not {value!r:.60}")
        elif type(value) not in (int, float) or not abs(value) <= MAX_END:
            raise InputError(f"{where}.{key} must be a number within ±{MAX_END:g}, not {value!r:.60}")
    if not {"low", "high"} <= given.keys():
        raise InputError(f"{where} needs both low and high")
    span = Range(**given)
    if span.low >= span.high:
        raise InputError(f"{where}: low ({show(span.low)}) must be below high ({show(span.high)})")
    if span.log and span.low <= 0:
        raise InputError(f"{where}: with log, low must be above 0")
    if span.step is not None:
        if span.log:
            raise InputError(f"{where}: log and step do not go together. List the values instead.")
        if span.step <= 0 or span.steps().denominator != 1 or span.steps() > MAX_END:
            raise InputError(f"{where}.step must lead from low to high in a whole number of steps")
    return span

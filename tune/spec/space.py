"""The values that a search may give its keys."""

import json
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Self

from pydantic import PlainValidator, StrictBool, model_validator

from seqml.config.fields import Settings, validate
from seqml.errors import InputError
from tune.records.wording import show
from tune.spec.grid import read_axis

MAX_VALUES = 10_000
MAX_END = 1e15
DIGITS = 4
"""A drawn number keeps this many significant digits, so that it can be typed again."""

Values = dict[str, Any]
"""A point: a value for each key of its space."""


def _is_number(value: Any) -> Any:
    if type(value) not in (int, float) or not abs(value) <= MAX_END:
        raise ValueError(f"should be a number within ±{MAX_END:g}")
    return value


Number = Annotated[float, PlainValidator(_is_number)]
"""A whole number stays one, since a search's id holds it as it was typed."""


class Range(Settings):
    low: Number
    high: Number
    log: StrictBool = False
    step: Number | None = None
    whole: ClassVar[bool] = False

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({show(self.low)}) must be below high ({show(self.high)})")
        if self.log and self.low <= 0:
            raise ValueError("with log, low must be above 0")
        if self.step is not None and not self.whole:
            if self.log:
                raise ValueError("log and step do not go together. List the values instead.")
            if self.step <= 0 or self.steps().denominator != 1 or self.steps() > MAX_END:
                raise ValueError("step must lead from low to high in a whole number of steps")
        return self

    def for_whole_numbers(self) -> "Range":
        return WholeRange(low=int(self.low), high=int(self.high), log=self.log, step=int(self.step or 1))

    def steps(self) -> Fraction:
        """Return how many steps lead from one end to the other, reckoned in decimals as they were typed."""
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


class WholeRange(Range):
    """The range of a setting which takes whole numbers. This is known once the range meets a cell."""

    whole: ClassVar[bool] = True


Dimension = list[Any] | Range
Space = dict[str, Dimension]


def _decimal(number: float) -> Fraction:
    return Fraction(str(number))


def corners(dimension: Dimension) -> list[Any]:
    """Return the values that the user wrote."""
    return [dimension.low, dimension.high] if isinstance(dimension, Range) else dimension


def size(space: Space) -> int | None:
    """Return how many points there are, or None if some key is continuous."""
    if any(isinstance(dimension, Range) and not dimension.step for dimension in space.values()):
        return None
    return math.prod(map(_length, space.values()))


def _length(dimension: Dimension) -> int:
    return int(dimension.steps()) + 1 if isinstance(dimension, Range) else len(dimension)


def walk(space: Space) -> Iterator[Values]:
    """Yield every point of a finite space, on demand. The last key changes fastest."""
    lengths = {key: _length(dimension) for key, dimension in space.items()}
    for number in range(math.prod(lengths.values())):
        values = {}
        for key, dimension in reversed(space.items()):
            number, index = divmod(number, lengths[key])
            values[key] = dimension.at(index) if isinstance(dimension, Range) else dimension[index]
        yield dict(reversed(values.items()))


def describe(space: Space) -> dict[str, Any]:
    """Return the space as JSON values, from which `restore` makes it again."""
    return {
        key: dict(axis, whole=axis.whole) if isinstance(axis, Range) else axis for key, axis in space.items()
    }


def restore(described: dict[str, Any]) -> Space:
    def span(whole: bool, **fields: Any) -> Range:
        return (WholeRange if whole else Range)(**fields)

    return {key: span(**axis) if isinstance(axis, dict) else axis for key, axis in described.items()}


def read_dimension(key: str, given: Any, where: str) -> Dimension:
    if key == "protocol":
        raise InputError(f"{where}: the protocols' scores cannot be compared. Put it in the grid.")
    if key == "domain_steps":
        raise InputError(f"{where}: a mapping cannot be searched. List the mappings in the grid.")
    if isinstance(given, dict) and key != "domains":
        return validate(Range, given, f"{where}.")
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

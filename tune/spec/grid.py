"""The axes of a grid."""

import math
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from seqml.config.fields import Settings, validate
from seqml.errors import InputError
from tune.spec.hydra import advice
from tune.spec.origin import at

MAX_PERMUTED = 1000
MOST_ORDERS = 10**18
"""Far past what a sweep may ask for, and short of what `len` can return."""


class Permutations(Settings):
    permutations: Annotated[list[str], Field(min_length=1, max_length=MAX_PERMUTED)]
    sample: Annotated[int, Field(strict=True, ge=1)] | None = None

    @property
    def possible(self) -> int:
        """How many distinct orders there are. A domain may be listed more than once."""
        alike = math.prod(map(math.factorial, Counter(self.permutations).values()))
        return min(math.factorial(len(self.permutations)) // alike, MOST_ORDERS)

    @model_validator(mode="after")
    def _check_sample(self) -> Self:
        if (self.sample or 0) > self.possible:
            raise ValueError(f"sample must be a whole number from 1 to {self.possible:,} (every order)")
        return self


@dataclass(frozen=True)
class Orders:
    """Distinct orders of some domains, made on demand: the order as written, then a fixed shuffled sequence.

    A larger sample begins with a smaller one, so raising it only adds trials.
    """

    domains: tuple[str, ...]
    size: int

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[list[str]]:
        draw = random.Random(0).random  # the one method whose stream Python keeps across versions
        order, seen = self.domains, set[tuple[str, ...]]()
        while len(seen) < self.size:
            if order not in seen:
                seen.add(order)
                yield list(order)
            order = tuple(sorted(self.domains, key=lambda _: draw()))


Grid = dict[str, list[Any] | Orders]


def read_grid(grid: dict[str, Any], *place: str) -> Grid:
    with at(*place):
        return {key: read_axis(key, values, ".".join((*place, key))) for key, values in grid.items()}


def read_axis(key: str, values: Any, where: str) -> list[Any] | Orders:
    if key == "domains" and isinstance(values, dict):
        given = validate(Permutations, values, f"{where}.")
        return Orders(tuple(given.permutations), given.sample or given.possible)
    if isinstance(values, dict) and values.keys() >= {"low", "high"}:
        raise InputError(f"{where} needs a list of values. To search a range, move it to `search.space`.")
    if values is None or values == [] or isinstance(values, dict):
        example = ", such as [{}, {cub: 2000}]" if key == "domain_steps" else ""
        raise InputError(f"{where} needs a list of values{example}")
    if not isinstance(values, list):
        if isinstance(values, str) and "," in values:
            if "(" in values:
                raise InputError(f"{where}: {advice(key, values) or 'list the values, as in [1, 2]'}")
            raise InputError(f"{where}: put a list in brackets, as in [{values}]")
        values = [values]
    if key == "domains" and not all(isinstance(order, list) for order in values):
        raise InputError(
            f"{where} needs a list of sequences, such as [[a, b], [b, a]], or {{permutations: [a, b]}}. "
            "For one sequence, set trial.domains."
        )
    return values

"""A search as it applies to one cell, checked before anything runs."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from seqml.errors import InputError
from seqml.protocols.staged import ProtocolConfig
from tune.planning.metrics import objectives
from tune.planning.recipe import SWITCHES, Recipe
from tune.records.wording import show
from tune.spec.halving import Halving
from tune.spec.search import Search
from tune.spec.space import Dimension, Range, Space, Values, corners

MAX_TRIES = 256
"""How many combinations of the other keys' values are tried, before a value counts as invalid."""


@dataclass(frozen=True)
class Fitted:
    search: Search
    """With only the keys and objectives that apply to the cell. Its space may be empty."""
    probes: list[ProtocolConfig]
    """Valid points that, among them, hold every listed value and both ends of every range."""
    dropped: set[str]


def fit(search: Search, recipe: Recipe) -> Fitted:
    written = {key: corners(dimension) for key, dimension in search.space.items()}
    switches = {key: values for key, values in written.items() if key in SWITCHES}
    probes: list[ProtocolConfig] = []
    space: Space = {}
    droppings = []
    for row in itertools.product(*switches.values()):
        options = written | {key: [value] for key, value in zip(switches, row, strict=True)}
        anchor, config, dropped = _valid(recipe, options, {})
        droppings.append(dropped)
        probes.append(config)
        flat = config.flat()
        for key in (key for key in options if key not in dropped):
            space[key] = _typed(key, search.space[key], flat[key], search.sampler)
            others = (value for value in options[key] if value is not anchor[key])
            probes += [_valid(recipe, options | {key: [v]}, anchor | {key: v})[1] for v in others]
    space = {key: space[key] for key in search.space if key in space}
    maximize = objectives(search.maximize, probes) if space else ()
    if space and search.halving:
        _check_halving(search.halving, space, probes, recipe)
    return Fitted(
        search.model_copy(update={"space": space, "maximize": maximize}), probes, set.intersection(*droppings)
    )


def _check_halving(halving: Halving, space: Space, probes: list[ProtocolConfig], recipe: Recipe) -> None:
    if "steps" in space:
        raise InputError("search.halving sets the steps of each rung, so take steps out of search.space.")
    flats = [probe.flat() for probe in probes]
    if any(flat.get("domain_steps") for flat in flats):
        raise InputError(
            "search.halving shortens `steps` alone, and domain_steps would keep their length on every rung. "
            "Remove one of the two."
        )
    if lacking := [flat for flat in flats if type(flat.get("steps")) is not int]:
        why = "this protocol has no whole-number option of that name"
        if lacking[0].get("init") == "random":
            why = "`init: random` takes none"
        if lacking[0].get("method") == "untrained":
            why = "`method: untrained` takes none"
        raise InputError(
            f"search.halving needs steps, and {why}. "
            "Give it a variant of its own, with `search: {halving: none}`."
        )
    steps, *others = {flat["steps"] for flat in flats}
    if others:
        raise InputError("search.halving needs the same steps at every point. Set `steps` under `trial`.")
    if halving.min_steps >= steps:
        raise InputError(f"search.halving.min_steps must be below steps, which is {steps}.")
    for flat in flats:
        try:
            recipe.shortened({key: flat[key] for key in space if key in flat}, halving.min_steps)
        except InputError as error:
            raise InputError(f"search.halving.min_steps is too few: {error}") from None


def _valid(
    recipe: Recipe, options: dict[str, list[Any]], guess: Values
) -> tuple[Values, ProtocolConfig, set[str]]:
    faults = []
    for point in itertools.chain([guess] if guess else [], _combinations(options)):
        try:
            return point, *recipe.config(point)
        except InputError as error:
            faults.append((point, error))
    point, fault = faults[0]
    values = " ".join(f"{key}={show(value)}" for key, value in point.items())
    raise InputError(f"{recipe.explain(point, fault)}\nAt the point of search.space: {values}")


def _combinations(options: dict[str, list[Any]]) -> Iterator[Values]:
    yield {key: values[0] for key, values in options.items()}
    if math.prod(map(len, options.values())) <= MAX_TRIES:
        yield from (dict(zip(options, row, strict=True)) for row in itertools.product(*options.values()))
    else:
        draw = random.Random(0).choice
        yield from ({key: draw(values) for key, values in options.items()} for _ in range(MAX_TRIES))


def _typed(key: str, dimension: Dimension, example: Any, sampler: str) -> Dimension:
    """Fit a range to its setting's type.

    It is the setting that makes a range whole or continuous, not how its ends were typed.
    """
    if not isinstance(dimension, Range):
        return dimension
    if type(example) is int:
        if (dimension.step or 1) % 1:
            raise InputError(f"search.space.{key}.step must be a whole number, as {key} is")
        return dimension.for_whole_numbers()
    if type(example) is not float:
        raise InputError(f"search.space.{key} needs a list of values: {key} is not a number")
    if sampler == "grid" and not dimension.step:
        raise InputError(f"search.space.{key}: sampler grid needs a list of values, or a range with a step")
    return dimension

"""The `search` section of a sweep file."""

import json
import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, SkipValidation

from seqml.config.fields import Distinct, Settings, choices, validate
from seqml.config.keys import dotted
from seqml.errors import InputError
from seqml.protocols.resolving import BUILT_IN_KEYS
from tune.records.metrics import BUILT_IN, get_metric, is_fit_detail, parse_objective
from tune.records.wording import count
from tune.spec.halving import Halving, read_halving
from tune.spec.space import Space, describe, read_dimension, size

MAX_TRIALS = 100_000
OBJECTIVES = ("val_acc", "val_bwt", "val_learning_acc", "val_tau")
"""The order of their columns. Those of other objectives follow."""
RESERVED_NAMES = {
    *("cell", "point", "variant", "status", "n", "pareto", "chosen", "notes", "seconds"),
    *BUILT_IN_KEYS,
}
"""No method's own metric has one of these names, which are the tables'."""
DEFAULT_TRIALS = 20
TPE_STARTUP = 10
"""TPE draws at random until it has this many scores."""
TUNE_SEARCHERS = "ray.tune.search."
"""How the names of Ray Tune's own searchers begin."""

Seed = Annotated[int, Field(strict=True, ge=0, le=2**32 - 1)]
Points = Annotated[int, Field(strict=True, ge=1, le=MAX_TRIALS)]
SearcherName = Annotated[str, Field(pattern=r"^\w+(\.\w+)*:\w+$")]


def objective_choices(name: str) -> str:
    known = [metric.objective for metric in BUILT_IN.values()]
    return f"{choices(name, [*known, 'val_acc.DOMAIN'])} A figure of your own needs a method with metrics()."


def _objectives(value: Any) -> list[Any]:
    """Check the objectives' names.

    Whether a cell has them, and which way they point, is for the plan to say.
    """
    objectives = value if isinstance(value, list | tuple) and value else [value]
    for objective in objectives:
        if not isinstance(objective, str):
            raise ValueError(f"there is no such objective. {objective_choices(str(objective))}")
        name, sign = parse_objective(objective)
        if get_metric(name).undirected and (
            name in RESERVED_NAMES or is_fit_detail(name) or not re.fullmatch(r"\w+", name)
        ):
            raise ValueError(f"there is no such objective. {objective_choices(name)}")
        if sign < 0 and name in objectives:
            raise ValueError(f"lists both {name} and {objective}")
    return list(objectives)


def _across(value: Any) -> list[str]:
    keys = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(key, str) for key in keys):
        raise ValueError("should be a list of settings' keys, such as [domains]")
    if "protocol" in keys:
        raise ValueError("the protocols' scores cannot be averaged")
    return sorted(set(map(dotted, keys)))


class Search(Settings):
    space: SkipValidation[Space] = Field(default_factory=dict)
    sampler: Literal["tpe", "random", "nsga2", "grid"] | SearcherName = "tpe"
    sampler_options: dict[str, JsonValue] = Field(default_factory=dict)
    """For the constructor of a Ray Tune `Searcher`."""
    trials: Points | None = None
    batch: Points = 4
    seed: Seed = 0
    maximize: Annotated[tuple[str, ...], BeforeValidator(_objectives), Distinct] = Field(
        (), validate_default=False
    )
    """The plan gives a search that names none its cell's leading metric."""
    final_seeds: Annotated[tuple[Seed, ...], Distinct] = ()
    halving: Halving | None = None
    across: Annotated[tuple[str, ...], BeforeValidator(_across)] = ()
    """Cells that differ only in these keys share the search."""

    @property
    def searcher_module(self) -> str | None:
        """The module of its sampler, if that is a Ray Tune `Searcher`."""
        module, colon, _ = self.sampler.partition(":")
        return module if colon else None

    @property
    def budget(self) -> int:
        """The most points that a cell runs."""
        points = size(self.space)
        wanted = self.trials or (points if self.sampler == "grid" else None) or DEFAULT_TRIALS
        return min(wanted, points or wanted)

    def basis(self, number: int) -> int:
        """Return how many points, from the first, the point of this number is proposed from."""
        earlier = number - number % self.batch
        blind = self.sampler in ("random", "grid") or (self.sampler == "tpe" and earlier < TPE_STARTUP)
        return 0 if blind else earlier

    def __str__(self) -> str:
        """Describe the search, with the points that no score guides, which in a short search may be all."""
        text = f"{self.sampler} search of {', '.join(self.space)}: {count(self.budget, 'point')}"
        if self.sampler in ("tpe", "nsga2") and self.budget != size(self.space):
            blind = next((number for number in range(self.budget) if self.basis(number)), None)
            text += f", the first {blind:,} at random" if blind else ", all at random"
        return text

    def identity(self) -> str:
        """Return all that decides which points come, as opposed to how many."""
        halving = [self.halving.model_dump()] if self.halving else []
        options = sorted(self.sampler_options.items())
        return json.dumps(
            [describe(self.space), self.sampler, self.batch, self.seed, self.maximize, *halving, *options]
        )


def read_search(section: dict[str, Any], where: str) -> dict[str, Any]:
    """Return the fields of a `Search` that a section sets."""
    space = {
        key: read_dimension(key, given, f"{where}.space.{key}")
        for key, given in section.get("space", {}).items()
    }
    if "." in (name := str(section.get("sampler"))) and ":" not in name:
        raise InputError(f"{where}.sampler: name a Searcher of Ray Tune as module:Class; got {name!r:.80}")
    halving = read_halving(section.get("halving", "none"), f"{where}.halving")
    try:
        search = validate(Search, section | {"space": space, "halving": halving}, f"{where}.")
    except InputError as error:
        unknown = section.keys() - Search.model_fields.keys()
        raise (
            InputError(f"{error} The settings to search go under `space`, indented.") if unknown else error
        ) from None
    return {key: getattr(search, key) for key in section}

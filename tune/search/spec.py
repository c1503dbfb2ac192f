"""The `search` section of a sweep file."""

import json
from dataclasses import dataclass, field
from typing import Any

from seqml.errors import InputError
from tune.search.space import Space, describe, read_dimension, size
from tune.seeds import MAX_SEED, MAX_TRIALS, read_seed_list
from tune.text import choices, count

KEYS = ("sampler", "trials", "batch", "seed", "maximize", "final_seeds", "space")
SAMPLERS = ("tpe", "random", "nsga2", "grid")
OBJECTIVES = ("val_acc", "val_bwt", "val_learning_acc", "val_tau")
DEFAULT_TRIALS = 20
TPE_STARTUP = 10
"""TPE draws at random until it has this many scores."""


@dataclass(frozen=True)
class Search:
    space: Space = field(default_factory=dict)
    sampler: str = "tpe"
    trials: int | None = None
    batch: int = 4
    seed: int = 0
    maximize: tuple[str, ...] = ("val_acc",)
    final_seeds: tuple[int, ...] = ()

    @property
    def budget(self) -> int:
        """At most how many points a cell runs."""
        points = size(self.space)
        wanted = self.trials or (points if self.sampler == "grid" else None) or DEFAULT_TRIALS
        return min(wanted, points or wanted)

    def basis(self, number: int) -> int:
        """How many points, from the first, the point of this number is proposed from."""
        earlier = number - number % self.batch
        return earlier if self.sampler == "nsga2" or (self.sampler == "tpe" and earlier >= TPE_STARTUP) else 0

    def __str__(self) -> str:
        """It owns up to the points that no score guides, which in a short search may be all."""
        text = f"{self.sampler} search of {', '.join(self.space)}: {count(self.budget, 'point')}"
        if self.sampler in ("tpe", "nsga2") and self.budget != size(self.space):
            blind = next((number for number in range(self.budget) if self.basis(number)), None)
            text += f", the first {blind:,} at random" if blind else ", all at random"
        return text

    def course(self) -> str:
        """All that decides which points come, as opposed to how many."""
        return json.dumps([describe(self.space), self.sampler, self.batch, self.seed, self.maximize])


def read_search(section: dict[str, Any], where: str) -> dict[str, Any]:
    """The fields of a `Search` that a section sets."""
    fields: dict[str, Any] = {}
    for key, value in section.items():
        at = f"{where}.{key}"
        if key == "space":
            value = {name: read_dimension(name, given, f"{at}.{name}") for name, given in value.items()}
        elif key == "sampler":
            if value not in SAMPLERS:
                raise InputError(f"{at}: there is no sampler {value!r:.60}. {choices(str(value), SAMPLERS)}")
        elif key == "maximize":
            value = _objectives(value, at)
        elif key == "final_seeds":
            if not isinstance(value, list):
                raise InputError(f"{at} must be a list such as [10, 11, 12], not {value!r:.60}")
            value = tuple(read_seed_list(value, at))
        elif key in ("trials", "batch", "seed"):
            least, most = (0, MAX_SEED) if key == "seed" else (1, MAX_TRIALS)
            if type(value) is not int or not least <= value <= most:
                raise InputError(f"{at} must be a whole number from {least} to {most:,}, not {value!r:.60}")
        else:
            raise InputError(
                f"{where} has an unknown key {key!r}. {choices(key, KEYS)} "
                "The settings to search go under `space`, indented."
            )
        fields[key] = value
    return fields


def _objectives(value: Any, where: str) -> tuple[str, ...]:
    names = value if isinstance(value, list) and value else [value]
    for name in names:
        if f"val_{name}" in OBJECTIVES:
            raise InputError(f"{where}: a search sees validation classes only. Write val_{name}.")
        if name not in OBJECTIVES:
            raise InputError(f"{where}: there is no objective {name!r:.60}. {choices(str(name), OBJECTIVES)}")
        if names.count(name) > 1:
            raise InputError(f"{where} lists {name} twice")
    return tuple(names)

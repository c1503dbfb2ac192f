"""A search's `halving`: at how many steps its points are compared, and how many go on."""

import itertools
from typing import Annotated, Any

from pydantic import Field

from seqml.config.fields import Count, Settings, validate
from seqml.errors import InputError
from tune.records.manifest import Rung


class Halving(Settings):
    min_steps: Count
    factor: Annotated[int, Field(ge=2, le=1000)] = 3

    def ladder(self, steps: int) -> list[int]:
        """Return the steps from `min_steps` up to a cell's own `steps`."""
        lengths = (self.min_steps * self.factor**power for power in itertools.count())
        return [*itertools.takewhile(lambda length: length < steps, lengths), steps]

    def rungs(self, steps: int, points: int) -> list[Rung]:
        """Return the rungs. A point that is left alone has no rival, and goes straight to the last rung."""
        ladder = enumerate(self.ladder(steps))
        every = [Rung(steps=length, points=-(-points // self.factor**power)) for power, length in ladder]
        return [rung for rung in every if rung.points > 1 or rung.steps in (self.min_steps, steps)]


def read_halving(given: Any, where: str) -> Halving | None:
    if given is False or given == "none":
        return None
    if not isinstance(given, dict):
        raise InputError(
            f"{where}: should be a mapping such as {{min_steps: 50, factor: 3}}, or none; got {given!r:.60}"
        )
    return validate(Halving, given, f"{where}.")

"""What tables and searches know of a metric: from its name, and from what a user's protocol states."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from seqml.errors import InputError
from seqml.protocols.staged import UNNAMED
from tune.records.wording import printable

VALIDATION, OF_DOMAIN = "val_", "acc."
CORE: tuple[str, ...] = ("acc", "bwt", "tau")
"""Their columns and rows come first, in places that readers rely on."""
STANDARD = (*CORE, "learning_acc", "forgetting", "worst_acc")
"""A built-in protocol always has their columns. Other metrics have columns where some result has them."""

Stated = Mapping[str, int] | None
"""The metrics of a user's protocol with their directions, the leading one first. A built-in one has None."""


@dataclass(frozen=True)
class Metric:
    name: str
    heading: str
    direction: int = 1
    """1 if higher is better, and -1 if lower is. It is 0 for a method's own figure, which may be either."""
    shown: bool = False
    """Whether displayed tables have it unasked."""
    cost: bool = False
    """A count of what a trial used. It has no direction, and is never tested."""
    built_in: bool = True
    """Whether seqml defines it. Any other may be of any size and unit, whatever its name."""
    leads: bool = False
    """Whether its protocol's cells are ranked by it."""

    @property
    def own(self) -> bool:
        return not self.direction

    @property
    def form(self) -> str:
        return ",.0f" if self.cost else ".2f" if self.built_in else ".4g"

    @property
    def best(self) -> str:
        return "lowest" if self.direction < 0 else "highest"

    @property
    def validation(self) -> str:
        """The name of its figure that a search may see."""
        return self.name if self.own else VALIDATION + self.name

    @property
    def objective(self) -> str:
        """What `search.maximize` names to get its best."""
        return f"-{self.validation}" if self.direction < 0 else self.validation


BUILT_IN = {
    each.name: each
    for each in (
        Metric("acc", "ACC", shown=True, leads=True),
        Metric("bwt", "BWT", shown=True),
        Metric("tau", "tau", shown=True),
        Metric("learning_acc", "learning ACC"),
        Metric("forgetting", "forgetting", -1),
        Metric("worst_acc", "worst ACC"),
        Metric("fwt", "FWT", shown=True),
        Metric("unseen_acc", "unseen ACC", shown=True),
    )
}
COSTS = {
    each.name: each
    for each in (
        Metric("cost.compute", "image passes", 0, cost=True),
        Metric("cost.parameters", "parameters", 0, cost=True),
        Metric("cost.memory", "remembered images", 0, cost=True),
    )
}


def metric(name: str, stated: Stated = None) -> Metric:
    """Return the metric of a test or validation figure.

    Unless they are stated, an unknown one is a method's own.
    """
    plain = name.removeprefix(VALIDATION)
    if stated is not None:
        leads = plain == next(iter(stated), None)
        return Metric(plain, printable(plain), stated.get(plain, 1), shown=True, built_in=False, leads=leads)
    if plain.startswith(OF_DOMAIN):
        return Metric(plain, f"ACC on {printable(plain.removeprefix(OF_DOMAIN))}")
    return BUILT_IN.get(plain) or COSTS.get(name) or Metric(name, name, 0, shown=True, built_in=False)


def is_fit_detail(name: str) -> bool:
    """Return whether it is a detail such as `tau_rmse`, which is neither averaged nor compared."""
    return name.removeprefix(VALIDATION).startswith("tau_")


def metrics_among(figures: Iterable[str], stated: Stated = None) -> list[Metric]:
    """Return the metrics of one protocol's figures, the leading one first.

    A user's has the stated ones until it has figures. A built-in one has the standard metrics, and then come
    the other built-in ones, the domains', methods' own, and costs.
    """
    if stated is not None:
        names = [name.removeprefix(VALIDATION) for name in figures] or stated
        directions = {name: stated.get(name, 1) for name in names if name != UNNAMED}
        return [metric(name, directions) for name in directions]
    found = dict.fromkeys(metric(name) for name in (*STANDARD, *figures) if not is_fit_detail(name))
    built_in = [each for each in BUILT_IN.values() if each in found]
    others = sorted((each for each in found if each not in built_in and not each.cost), key=lambda m: m.own)
    return built_in + others + [each for each in COSTS.values() if each in found]


def check_apart(metrics: Iterable[Metric], keys: Iterable[str]) -> None:
    """Refuse a metric of one protocol that would share a column with a swept key of another."""
    names = {name for each in metrics if not each.own for name in (each.name, each.validation)}
    if both := names.intersection(keys):
        raise InputError(
            f"{printable(min(both))} is both a swept key and a metric, and a table cannot have the two. "
            "Rename it in your protocol."
        )


def signed(objective: str) -> tuple[str, int]:
    """Return the figure that an objective names, and -1 if a leading minus asks for its least."""
    return objective.removeprefix("-"), -1 if objective.startswith("-") else 1


def names_in(text: str, known: Iterable[str]) -> list[str]:
    """Split at commas, but for those within a known name: a domain's path may have one."""
    whole = [f"{re.escape(name)}(?= *(?:,|$))" for name in sorted(known, key=len, reverse=True)]
    return [name.rstrip() for name in re.findall("|".join([*whole, "[^, ][^,]*"]), text)]


def tested(metrics: Iterable[Metric]) -> list[Metric]:
    return [each for each in metrics if not each.cost]

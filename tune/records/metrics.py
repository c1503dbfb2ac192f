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
    """1 if higher is better, and -1 if lower is. It is 0 for a method's own metric, which may be either."""
    shown: bool = False
    """Whether displayed tables have it unasked."""
    cost: bool = False
    """A count of what a trial used. It has no direction, and is never tested."""
    built_in: bool = True
    """Whether seqml defines it. Any other may be of any size and unit, whatever its name."""
    leads: bool = False
    """Whether its protocol's cells are ranked by it."""

    @property
    def undirected(self) -> bool:
        return not self.direction

    @property
    def form(self) -> str:
        return ",.0f" if self.cost else ".2f" if self.built_in else ".4g"

    @property
    def best(self) -> str:
        return "lowest" if self.direction < 0 else "highest"

    @property
    def validation(self) -> str:
        """The name of its value that a search may see."""
        return self.name if self.undirected else VALIDATION + self.name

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
        Metric("routing_acc", "routing ACC", shown=True),
    )
}
COSTS = {
    each.name: each
    for each in (
        Metric("cost.compute", "passes", 0, cost=True),
        Metric("cost.parameters", "parameters", 0, cost=True),
        Metric("cost.memory", "remembered items", 0, cost=True),
        Metric("cost.state", "state size", 0, cost=True),
    )
}


def get_metric(name: str, stated: Stated = None) -> Metric:
    """Return the metric of a test or validation value.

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


def metrics_among(scored: Iterable[str], stated: Stated = None) -> list[Metric]:
    """Return the metrics of one protocol's values, the leading one first.

    A user's has the stated ones until it has values. A built-in one has the standard metrics, and then come
    the other built-in ones, the domains', methods' own, and costs.
    """
    if stated is not None:
        names = [name.removeprefix(VALIDATION) for name in scored] or stated
        directions = {name: stated.get(name, 1) for name in names if name != UNNAMED}
        return [get_metric(name, directions) for name in directions]
    metrics = dict.fromkeys(get_metric(name) for name in (*STANDARD, *scored) if not is_fit_detail(name))
    built_in = [metric for metric in BUILT_IN.values() if metric in metrics]
    others = sorted(
        (metric for metric in metrics if metric not in built_in and not metric.cost),
        key=lambda metric: metric.undirected,
    )
    return built_in + others + [metric for metric in COSTS.values() if metric in metrics]


def check_no_clash(metrics: Iterable[Metric], keys: Iterable[str]) -> None:
    """Refuse a metric of one protocol that would share a column with a swept key of another."""
    names = {name for metric in metrics if not metric.undirected for name in (metric.name, metric.validation)}
    if both := names.intersection(keys):
        raise InputError(
            f"{printable(min(both))} is both a swept key and a metric, and a table cannot have the two. "
            "Rename it in your protocol."
        )


def parse_objective(objective: str) -> tuple[str, int]:
    """Return the metric that an objective names, and -1 if a leading minus asks for its least."""
    return objective.removeprefix("-"), -1 if objective.startswith("-") else 1


def names_in(text: str, known: Iterable[str]) -> list[str]:
    """Split at commas, but for those within a known name: a domain's path may have one."""
    whole = [f"{re.escape(name)}(?= *(?:,|$))" for name in sorted(known, key=len, reverse=True)]
    return [name.rstrip() for name in re.findall("|".join([*whole, "[^, ][^,]*"]), text)]


def without_costs(metrics: Iterable[Metric]) -> list[Metric]:
    return [metric for metric in metrics if not metric.cost]

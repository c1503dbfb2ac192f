"""What tables and searches know of a metric, from its name alone."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tune.records.wording import printable

VALIDATION, OF_DOMAIN = "val_", "acc."
CORE = ("acc", "bwt", "tau")
"""Their columns and rows come first, in places that readers rely on."""
STANDARD = (*CORE, "learning_acc", "forgetting", "worst_acc")
"""Every sweep has their columns. The other metrics have columns where some result has them."""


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

    @property
    def own(self) -> bool:
        return not self.direction

    @property
    def form(self) -> str:
        """A method's own figure may be of any size."""
        return ",.0f" if self.cost else ".4g" if self.own else ".2f"

    @property
    def validation(self) -> str:
        """The name of its figure that a search may see."""
        return self.name if self.own else VALIDATION + self.name


BUILT_IN = {
    each.name: each
    for each in (
        Metric("acc", "ACC", shown=True),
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


def metric(name: str) -> Metric:
    """The metric of a figure on test or validation classes. Any other name is a method's own."""
    plain = name.removeprefix(VALIDATION)
    if plain.startswith(OF_DOMAIN):
        return Metric(plain, f"ACC on {printable(plain.removeprefix(OF_DOMAIN))}")
    return BUILT_IN.get(plain) or COSTS.get(name) or Metric(name, name, 0, shown=True)


def is_fit_detail(name: str) -> bool:
    """Such as `tau_rmse`, which is neither averaged nor compared."""
    return name.removeprefix(VALIDATION).startswith("tau_")


def metrics_among(figures: Iterable[str]) -> list[Metric]:
    """The standard metrics and those of these figures: the built-in, the domains', methods' own, costs."""
    found = dict.fromkeys(metric(name) for name in (*STANDARD, *figures) if not is_fit_detail(name))
    built_in = [each for each in BUILT_IN.values() if each in found]
    others = sorted((each for each in found if each not in built_in and not each.cost), key=lambda m: m.own)
    return built_in + others + [each for each in COSTS.values() if each in found]


def signed(objective: str) -> tuple[str, int]:
    """The figure that an objective names, and -1 if a leading minus asks for its least."""
    return objective.removeprefix("-"), -1 if objective.startswith("-") else 1


def names_in(text: str, known: Iterable[str]) -> list[str]:
    """Split at commas, but for those within a known name: a domain's path may have one."""
    whole = [f"{re.escape(name)}(?= *(?:,|$))" for name in sorted(known, key=len, reverse=True)]
    return [name.rstrip() for name in re.findall("|".join([*whole, "[^, ][^,]*"]), text)]


def tested(metrics: Iterable[Metric]) -> list[Metric]:
    return [each for each in metrics if not each.cost]

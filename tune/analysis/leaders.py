"""Which cell is the best by the leading metric on each problem, and how sure its lead is."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import comb
from statistics import fmean

from tune.analysis.cell_results import CellResults
from tune.analysis.statistics import HIGHER, LOWER, Difference, rounded, simultaneous, tied
from tune.planning.matching import ORDER, values_of
from tune.records.manifest import PROBLEM_KEYS
from tune.records.metrics import Metric
from tune.records.wording import label

Order = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Contender:
    """A cell, or the cells that differ in their order of domains alone."""

    name: str
    cells: list[CellResults]

    @cached_property
    def scores(self) -> dict[int, float]:
        """Each seed's mean of the leading metric over the orders."""
        each = [cell.scores(cell.lead.name) for cell in self.cells]
        seeds = sorted(set(each[0]).intersection(*each))
        return {seed: fmean(own[seed] for own in each) for seed in seeds}

    @cached_property
    def mean(self) -> float:
        return fmean(self.scores.values())


@dataclass(frozen=True)
class Ranking:
    problem: str
    """What tells it from the sweep's other rankings."""
    metric: Metric
    orders: int
    first: list[Contender]
    """Several, if they tie."""
    rest: list[Contender]
    """The best first."""
    leads: list[Difference | None] = field(default_factory=list)
    """A sole leader's figure minus that of each of the rest."""
    pairs: int = 0
    """How many comparisons the leads are corrected for."""

    @property
    def size(self) -> int:
        return len(self.first) + len(self.rest)

    @property
    def beaten(self) -> int:
        better = HIGHER if self.metric.direction > 0 else LOWER
        return sum(lead is not None and lead.verdict == better for lead in self.leads)


def rankings(cells: Sequence[CellResults]) -> list[Ranking]:
    """Rank the cells of each problem.

    Any pair of any ranking might have come out on top, so the leads are corrected for all of them.
    """
    problems = defaultdict(list)
    for cell in cells:
        problems[cell.problem].append(cell)
    telling = {
        key
        for key, *values in zip(PROBLEM_KEYS, *problems, strict=True)
        if len({value for value in values if value is not None}) > 1
    }
    found: list[Ranking] = []
    for problem, own in problems.items():
        keys = {
            key: ", ".join(value) if isinstance(value, tuple) else value
            for key, value in zip(PROBLEM_KEYS, problem, strict=True)
            if key in telling
        }
        found += _rankings(own, label(None, keys))
    pairs = sum(comb(each.size, 2) for each in found)
    for number, each in enumerate(found):
        if len(each.first) == 1:
            leads = simultaneous([(each.first[0].scores, other.scores) for other in each.rest], pairs)
            found[number] = replace(each, leads=leads, pairs=pairs)
    return sorted(found, key=lambda each: each.problem)


def _rankings(cells: Sequence[CellResults], problem: str) -> Iterator[Ranking]:
    """Rank the cells of one problem.

    Only those that met the same orders compete. One without an order, such as joint, joins them all.
    """
    by_orders: dict[frozenset[Order], list[Contender]] = defaultdict(list)
    for each in _contenders(cells):
        by_orders[frozenset(filter(None, map(_order, each.cells)))].append(each)
    unordered, metric = by_orders.pop(frozenset(), []), cells[0].lead
    for orders, own in (by_orders or {frozenset(): []}).items():
        # The orders that survive a failure are a biased sample, as the seeds are.
        whole = [each for each in own + unordered if all(c.complete for c in each.cells) and each.scores]
        whole.sort(key=lambda each: (-metric.direction * rounded(each.mean), each.name))
        if whole:
            top = metric.direction * max(metric.direction * each.mean for each in whole)
            first = sorted((each for each in whole if tied(each.mean, top)), key=lambda each: each.name)
            which = " and ".join(label(None, {ORDER: order}) for order in sorted(orders))
            title = " ".join(filter(None, [problem, which if len(by_orders) > 1 else ""]))
            rest = [each for each in whole if not tied(each.mean, top)]
            yield Ranking(title, metric, len(orders), first, rest)


def _contenders(cells: Sequence[CellResults]) -> Iterator[Contender]:
    varying = values_of(cells)
    telling = sorted(varying.keys() - {ORDER, "domains"})
    alike = defaultdict(list)
    for cell in cells:
        alike[tuple(map(cell.swept.get, telling))].append(cell)
    for values, group in alike.items():
        # Variants that differ only in how they search are alike in every swept key.
        repeats = len({*map(_order, group)}) < len(group)
        parts: dict[Hashable, list[CellResults]] = defaultdict(list)
        for cell in group:
            parts[(cell.variant if _order(cell) else cell) if repeats else None].append(cell)
        for first, *others in parts.values():
            variant = first.variant if all(cell.variant == first.variant for cell in others) else None
            name = label(variant, dict(zip(telling, values, strict=True))) or first.settings.get("method")
            orderless = others or (ORDER in varying and not _order(first))
            yield Contender(name if orderless and name else first.name, [first, *others])


def _order(cell: CellResults) -> Order:
    domains = cell.settings["domains"] if ORDER in cell.swept else ()
    return tuple(cell.aliases.get(name, name) for name in domains)

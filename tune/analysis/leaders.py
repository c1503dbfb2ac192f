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
        by_order = [cell.scores(cell.lead.name) for cell in self.cells]
        seeds = sorted(set(by_order[0]).intersection(*by_order))
        return {seed: fmean(scores[seed] for scores in by_order) for seed in seeds}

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
    """A sole leader's score minus that of each of the rest."""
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
    varying = {
        key
        for key, *values in zip(PROBLEM_KEYS, *problems, strict=True)
        if len({value for value in values if value is not None}) > 1
    }
    ranked: list[Ranking] = []
    for problem, rivals in problems.items():
        keys = {
            key: ", ".join(value) if isinstance(value, tuple) else value
            for key, value in zip(PROBLEM_KEYS, problem, strict=True)
            if key in varying
        }
        ranked += _rankings(rivals, label(None, keys))
    pairs = sum(comb(ranking.size, 2) for ranking in ranked)
    for number, ranking in enumerate(ranked):
        if len(ranking.first) == 1:
            leads = simultaneous([(ranking.first[0].scores, other.scores) for other in ranking.rest], pairs)
            ranked[number] = replace(ranking, leads=leads, pairs=pairs)
    return sorted(ranked, key=lambda ranking: ranking.problem)


def _rankings(cells: Sequence[CellResults], problem: str) -> Iterator[Ranking]:
    """Rank the cells of one problem.

    Only those that met the same orders compete. One without an order, such as joint, joins them all.
    """
    by_orders: dict[frozenset[Order], list[Contender]] = defaultdict(list)
    for entrant in _contenders(cells):
        by_orders[frozenset(filter(None, map(_order, entrant.cells)))].append(entrant)
    unordered, metric = by_orders.pop(frozenset(), []), cells[0].lead
    for orders, ordered in (by_orders or {frozenset(): []}).items():
        # The orders that survive a failure are a biased sample, as the seeds are.
        complete = [
            entrant
            for entrant in ordered + unordered
            if all(c.complete for c in entrant.cells) and entrant.scores
        ]
        complete.sort(key=lambda entrant: (-metric.direction * rounded(entrant.mean), entrant.name))
        if complete:
            top = metric.direction * max(metric.direction * entrant.mean for entrant in complete)
            first = sorted(
                (entrant for entrant in complete if tied(entrant.mean, top)), key=lambda entrant: entrant.name
            )
            which = " and ".join(label(None, {ORDER: order}) for order in sorted(orders))
            title = " ".join(filter(None, [problem, which if len(by_orders) > 1 else ""]))
            rest = [entrant for entrant in complete if not tied(entrant.mean, top)]
            yield Ranking(title, metric, len(orders), first, rest)


def _contenders(cells: Sequence[CellResults]) -> Iterator[Contender]:
    varying = values_of(cells)
    naming_keys = sorted(varying.keys() - {ORDER, "domains"})
    alike = defaultdict(list)
    for cell in cells:
        alike[tuple(map(cell.swept.get, naming_keys))].append(cell)
    for values, group in alike.items():
        # Variants that differ only in how they search are alike in every swept key.
        repeats = len({*map(_order, group)}) < len(group)
        parts: dict[Hashable, list[CellResults]] = defaultdict(list)
        for cell in group:
            parts[(cell.variant if _order(cell) else cell) if repeats else None].append(cell)
        for first, *others in parts.values():
            variant = first.variant if all(cell.variant == first.variant for cell in others) else None
            name = label(variant, dict(zip(naming_keys, values, strict=True))) or first.settings.get("method")
            orderless = others or (ORDER in varying and not _order(first))
            yield Contender(name if orderless and name else first.name, [first, *others])


def _order(cell: CellResults) -> Order:
    domains = cell.settings["domains"] if ORDER in cell.swept else ()
    return tuple(cell.aliases.get(name, name) for name in domains)

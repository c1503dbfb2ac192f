"""What each swept key does, between cells that are otherwise equal."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from tune.analysis.cell_results import CellResults, caveats
from tune.analysis.statistics import LATER_COLUMNS, BySeed, in_families, tied
from tune.planning.matching import ORDER, Matcher, values_of
from tune.records.metrics import CORE, Metric

EFFECT_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("protocol", "key", "from", "to", "given", "metric"), str),
    **{"pairs": int, "n": int},
    **dict.fromkeys(("diff", "low", "high", "p", "p_holm", "least", "most"), float),
    **{"verdict": str, "caveats": str},
    **LATER_COLUMNS,
}
ORDER_COLUMNS: dict[str, Any] = {
    **{"cells": str, "metric": str, "orders": int},
    **dict.fromkeys(("mean", "std", "least", "most", "seed_std"), float),
    **{"worst_order": str, "best_order": str, "caveats": str},
}


@dataclass(frozen=True)
class Change:
    protocol: str
    key: str
    old: Hashable
    new: Hashable
    given: tuple[tuple[str, Hashable], ...]
    """The swept keys that only one side has, such as a method's options."""


Pairs = list[list[CellResults]]
"""In each, the cell with the old value and then the one with the new."""


def changes(cells: Sequence[CellResults], reference: CellResults | None) -> dict[Change, Pairs]:
    """Return each key's changes, with their pairs of cells.

    A change starts from the reference cell's value, or else the key's first. The values that an incomplete
    cell leaves without a pair start from the next value instead.
    """
    by_change = defaultdict(list)
    for protocol in dict.fromkeys(cell.protocol for cell in cells):
        in_protocol = [cell for cell in cells if cell.protocol == protocol]
        varying = values_of(in_protocol)
        for key, values in varying.items():
            first = [reference.swept[key]] if reference and reference.swept.get(key, ...) in values else []
            left = dict.fromkeys([*first, *values])
            incomplete = {cell.swept[key] for cell in in_protocol if key in cell.swept and not cell.complete}
            complete = {cell.swept[key] for cell in in_protocol if key in cell.swept and cell.complete}
            for old in [value for value in left if value in complete]:
                left.pop(old, None)
                for change, pair in changes_from(in_protocol, varying, key, old, {*left}):
                    by_change[change].append(pair)
                    left.pop(change.new, None)
                if old not in incomplete or not left:
                    break
    return by_change


def changes_from(
    cells: Sequence[CellResults], varying: Collection[str], key: str, old: Hashable, new: Collection[Hashable]
) -> Iterator[tuple[Change, list[CellResults]]]:
    """Yield the pairs of complete cells in which only `key` changes, from `old` to a value in `new`."""
    having = [cell for cell in cells if cell.complete and key in cell.swept]
    match = Matcher((cell for cell in having if cell.swept[key] == old), [key])
    for cell in (cell for cell in having if cell.swept[key] in new):
        for other in match(cell):
            both = cell.swept | other.swept
            given = tuple((k, both[k]) for k in varying if (k in cell.swept) != (k in other.swept))
            yield Change(cell.protocol, key, old, cell.swept[key], given), [other, cell]


def having_metric(by_change: Mapping[Change, Pairs], metric: Metric) -> dict[Change, Pairs]:
    """Keep the pairs that have the metric.

    Settings decide which cells have a further metric, so the pairs that have it are no biased sample. Pairs
    with the same results, as of two searches that chose alike, count once.
    """
    always = metric.built_in and metric.name in CORE
    return {
        change: list({(old.pins, new.pins): [old, new] for old, new in scored}.values())
        for change, pairs in by_change.items()
        if pairs[0][0].has(metric)
        and (scored := [pair for pair in pairs if always or all(c.scores(metric.name) for c in pair)])
    }


def effects(
    cells: Sequence[CellResults],
    reference: CellResults | None,
    metrics: Sequence[Metric],
    margin_of: Callable[[Metric], float | None],
) -> list[dict[str, Any]]:
    """Return a row for each change and metric. A seed's difference is its mean over the change's pairs."""
    by_change, names = changes(cells, reference), cells[0].names
    rows: dict[Change, list[dict[str, Any]]] = {change: [] for change in by_change}
    for metric in metrics:
        name, having = metric.name, having_metric(by_change, metric)
        scores = {
            change: [(new.scores(name), old.scores(name)) for old, new in pairs]
            for change, pairs in having.items()
        }
        family = [pooled(pairs) for pairs in scores.values()]
        results = in_families(family, [(change.protocol, change.key) for change in scores], margin_of(metric))
        for (change, pairs), (seeds, _), result in zip(scores.items(), family, results, strict=True):
            if result:
                pair_means = [fmean(new[seed] - old[seed] for seed in seeds) for new, old in pairs]
                rows[change].append(
                    {"protocol": change.protocol, "key": change.key, "metric": name, "pairs": len(pairs)}
                    | {"from": names.value(change.old), "to": names.value(change.new)}
                    | {"given": names.label(None, dict(change.given)) or None}
                    | {"compared": [(new.number, old.number) for old, new in having[change]]}
                    | vars(result)
                    | {"least": min(pair_means), "most": max(pair_means), "verdict": result.verdict}
                    | {"caveats": caveats(having[change], name)}
                )
    return [row for change_rows in rows.values() for row in change_rows]


def pooled(pairs: Sequence[tuple[BySeed, BySeed]]) -> tuple[BySeed, BySeed]:
    seeds = [seed for seed in pairs[0][0] if all(seed in side for pair in pairs for side in pair)]
    new, old = ({seed: fmean(pair[side][seed] for pair in pairs) for seed in seeds} for side in (0, 1))
    return new, old


def order_spreads(cells: Sequence[CellResults], metrics: Sequence[Metric]) -> Iterator[dict[str, Any]]:
    """Yield a row for each metric and set of complete cells that differ only in their domain order."""
    groups = defaultdict(list)
    for cell in cells:
        if cell.complete and ORDER in cell.swept:
            groups[tuple(item for item in cell.swept.items() if item[0] != ORDER)].append(cell)
    several = [group for group in groups.values() if len(group) > 1]
    varying = values_of(group[0] for group in several).keys() - {ORDER}
    for group in several:
        first = group[0]
        name = first.names.label(None, {key: value for key, value in first.swept.items() if key in varying})
        for metric in filter(first.has, metrics):
            scores = {c.names.value(c.swept[ORDER]): list(c.scores(metric.name).values()) for c in group}
            if len(scores) < 2 or not all(scores.values()):  # Searches may have chosen the same order.
                continue
            means = {order: fmean(values) for order, values in scores.items()}
            least, most = min(means.values()), max(means.values())
            low, high = ("; ".join(sorted(o for o in means if tied(means[o], end))) for end in (least, most))
            direction = 0 if tied(least, most) else metric.direction
            worst, best = {1: (low, high), -1: (high, low), 0: (None, None)}[direction]
            variances = [stdev(values) ** 2 for values in scores.values() if len(values) > 1]
            yield {
                **{
                    "cells": name or first.names.value(first.settings["method"]),
                    "metric": metric.name,
                    "orders": len(means),
                },
                **{"mean": fmean(means.values()), "std": stdev(means.values())},
                **{"least": least, "most": most, "worst_order": worst, "best_order": best},
                "seed_std": fmean(variances) ** 0.5 if variances else None,
                "caveats": caveats([group], metric.name),
            }

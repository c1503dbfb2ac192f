"""Each swept key's effect between any two of its values, so that no value is favoured by its place."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache

from tune.analysis.cell_results import CellResults
from tune.analysis.effects import Change, Pairs, changes_from, having_metric, pooled
from tune.analysis.statistics import Difference, rounded, simultaneous
from tune.planning.matching import values_of
from tune.records.metrics import Metric

MOST_VALUES = 12
"""Of one key. The work grows with their square."""


@dataclass(frozen=True)
class Contrast:
    change: Change
    pairs: Pairs
    difference: Difference


class Contrasts:
    def __init__(self, cells: Sequence[CellResults]) -> None:
        self.changes: dict[Change, Pairs] = defaultdict(list)
        self.keys: set[str] = set()
        """All that are swept."""
        self.thinned: set[str] = set()
        """The keys of which only some values are compared."""
        for protocol in {cell.protocol for cell in cells}:
            in_protocol = [cell for cell in cells if cell.protocol == protocol]
            varying = values_of(in_protocol)
            self.keys |= varying.keys()
            for key in varying:
                values = sorted(
                    {c.swept[key] for c in in_protocol if c.complete and key in c.swept}, key=_sort_key
                )
                if len(values) > MOST_VALUES:
                    self.thinned.add(key)
                    values = [values[n * (len(values) - 1) // (MOST_VALUES - 1)] for n in range(MOST_VALUES)]
                for place, old in enumerate(values, start=1):
                    for change, pair in changes_from(in_protocol, sorted(varying), key, old, values[place:]):
                        self.changes[change].append(pair)

    @property
    def measured(self) -> set[str]:
        return {change.key for change in self.changes}

    def of(self, metric: Metric) -> list[Contrast]:
        """Return the metric's contrasts, the largest first. Each is corrected for all of them."""
        scores = cache(lambda cell: cell.scores(metric.name))
        having = having_metric(self.changes, metric)
        family = [pooled([(scores(new), scores(old)) for old, new in pairs]) for pairs in having.values()]
        results = simultaneous(family, sum(bool(seeds) for seeds, _ in family))
        contrasts = [
            Contrast(*item, difference)
            for item, difference in zip(having.items(), results, strict=True)
            if difference
        ]
        return sorted(
            contrasts, key=lambda contrast: (-rounded(abs(contrast.difference.diff)), repr(contrast.change))
        )


def _sort_key(value: Hashable) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (float("inf"), repr(value))

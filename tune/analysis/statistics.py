"""Paired t-tests over seeds, corrected for how many of them a table holds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

LEVEL = 0.05
LEAST_SEEDS = 3
"""Two seeds give an interval and a p-value, but both rest on one degree of freedom."""
ROUNDING = 1e-9

HIGHER, LOWER, UNCLEAR = "higher", "lower", "cannot tell"
FEW_SEEDS, CONSTANT = "too few seeds to tell", "same on every seed"

BySeed = Mapping[int, float]


@dataclass(frozen=True)
class Difference:
    """A mean over `n` seeds with its 95% interval."""

    n: int
    diff: float
    low: float | None = None
    high: float | None = None
    p: float | None = None
    p_holm: float | None = None
    """The corrected p, which decides the verdict."""

    @property
    def verdict(self) -> str:
        if self.n < LEAST_SEEDS:
            return FEW_SEEDS
        if self.p_holm is None:
            return CONSTANT
        return UNCLEAR if self.p_holm >= LEVEL else HIGHER if self.diff > 0 else LOWER


def tied(one: float, other: float) -> bool:
    return abs(one - other) <= ROUNDING


def simultaneous(picked: Sequence[tuple[BySeed, BySeed]], among: int) -> list[Difference | None]:
    """As `paired`, for pairs that were picked from so many by their results.

    Bonferroni's intervals hold for all the pairs at once, and so for any, however it was picked.
    """
    return [
        replace(each, p_holm=min(1.0, each.p * among)) if each and each.p is not None else each
        for each in paired(picked, LEVEL / max(among, 1))
    ]


def paired(family: Sequence[tuple[BySeed, BySeed]], level: float = LEVEL) -> list[Difference | None]:
    """For each pair, the first minus the second, on the seeds that both have; None if there are none.

    The p-values are Holm-corrected. An interval is not corrected, and misses with probability `level`.
    """
    found: list[Difference | None] = []
    testable = defaultdict(list)
    for number, (one, other) in enumerate(family):
        rows = [(one[seed], other[seed]) for seed in one if seed in other]
        changes = [a - b for a, b in rows]
        found.append(Difference(len(rows), fmean(changes)) if rows else None)
        # Without any spread the t statistic is undefined.
        if rows and max(changes) - min(changes) > ROUNDING:
            testable[len(rows)].append((number, rows))
    if not testable:
        return found
    from scipy.stats import ttest_rel

    tested: dict[int, Difference] = {}
    for n, group in testable.items():
        numbers, values = zip(*group, strict=True)
        a, b = np.array(values).transpose(2, 0, 1)
        test = ttest_rel(a, b, axis=1)
        columns = np.array([(a - b).mean(1), *test.confidence_interval(1 - level), test.pvalue])
        tested |= {at: Difference(n, *row) for at, row in zip(numbers, columns.T.tolist(), strict=True)}
    corrected = holm([each.p or 0.0 for each in tested.values()])
    for (number, difference), p in zip(tested.items(), corrected, strict=True):
        found[number] = replace(difference, p_holm=p)
    return found


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction: of m values, the k-th smallest counts m - k + 1 times, and their order is kept."""
    p = np.asarray(p_values)
    order = p.argsort()
    p[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return list(p.tolist())

"""Paired t-tests over seeds, corrected for how many of them answer one question."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np

from seqml.protocols.metrics import Array
from tune.analysis.power import seeds_needed

LEVEL = 0.05
LEAST_SEEDS = 3
"""Two seeds give an interval and a p-value, but both rest on one degree of freedom."""
ROUNDING, FINEST = 1e-9, 1e-12

HIGHER, LOWER, EQUIVALENT, UNCLEAR = "higher", "lower", "equivalent", "cannot tell"
FEW_SEEDS, CONSTANT = "too few seeds to tell", "same on every seed"

LATER_COLUMNS: dict[str, Any] = {"family_size": "Int64", "p_equivalent": float, "seeds_needed": "Int64"}
"""The parts of a `Difference` that stand last in a table."""

BySeed = Mapping[int, float]
Pair = tuple[BySeed, BySeed]


@dataclass(frozen=True)
class Difference:
    """A mean over `n` seeds with its 95% interval."""

    n: int
    diff: float
    low: float | None = None
    high: float | None = None
    p: float | None = None
    std: float | None = None
    p_holm: float | None = None
    """The corrected p, which decides the verdict."""
    family_size: int | None = None
    p_equivalent: float | None = None
    """Corrected too."""
    seeds_needed: int | None = None

    @property
    def verdict(self) -> str:
        if self.n < LEAST_SEEDS:
            return FEW_SEEDS
        if self.p_holm is None:
            return CONSTANT
        if self.p_holm < LEVEL:
            return HIGHER if self.diff > 0 else LOWER
        return EQUIVALENT if self.p_equivalent is not None and self.p_equivalent < LEVEL else UNCLEAR


def tied(one: float, other: float) -> bool:
    return abs(one - other) <= _noise([one, other])


def _noise(values: Iterable[float]) -> float:
    """Return how far rounding may part such values. Those of a user's metric may all be tiny."""
    return max(FINEST, ROUNDING * min(1.0, max(map(abs, values))))


def rounded(value: float) -> float:
    """Round a value for sorting, so that rounding decides no order."""
    return float(f"{round(value, 12):.8g}")


def in_families(
    pairs: Sequence[Pair], questions: Sequence[Hashable], margin: float | None
) -> list[Difference | None]:
    """Apply `paired` to each family of the pairs that answer one question."""
    families = defaultdict(list)
    for number, question in enumerate(questions):
        families[question].append(number)
    results: dict[int, Difference | None] = {}
    for numbers in families.values():
        results |= zip(numbers, paired([pairs[n] for n in numbers], [margin] * len(numbers)), strict=True)
    return [results[number] for number in range(len(pairs))]


def paired(
    family: Sequence[Pair], margins: Sequence[float | None] = (), size: int = 0
) -> list[Difference | None]:
    """Test each pair's first minus its second, on the seeds that both have; None if there are none.

    The p-values are Holm-corrected for `size` tests, by default for those that are made. Intervals are not.
    """
    results = _tests(family)
    alike = defaultdict(list)
    for number, test in enumerate(results):
        if test and test.p is not None:
            alike[test.n, margins[number] if margins else None].append((number, test))
    size = size or sum(map(len, alike.values()))
    p_values, p_equivalent, needed = dict[int, float](), dict[int, float](), dict[int, int | None]()
    for (n, margin), group in alike.items():
        numbers = [number for number, _ in group]
        diff, std, p = np.array([(test.diff, test.std, test.p) for _, test in group]).T
        p_values |= zip(numbers, p, strict=True)
        needed |= zip(numbers, seeds_needed(diff, std, n, LEVEL / size, margin), strict=True)
        if margin:
            p_equivalent |= zip(numbers, two_one_sided(diff, std, n, margin), strict=True)
    p_values, p_equivalent = (
        dict(zip(raw, holm([*raw.values(), *[1.0] * (size - len(raw))]), strict=False))
        for raw in (p_values, p_equivalent)
    )
    for number, test in chain(*alike.values()):
        test = replace(test, p_holm=p_values[number], p_equivalent=p_equivalent.get(number), family_size=size)
        results[number] = replace(test, seeds_needed=needed[number]) if test.verdict == UNCLEAR else test
    return results


def _tests(pairs: Sequence[Pair]) -> list[Difference | None]:
    """Test each pair without any correction."""
    results: list[Difference | None] = []
    testable = defaultdict(list)
    for number, (one, other) in enumerate(pairs):
        changes = [one[seed] - other[seed] for seed in one if seed in other]
        results.append(Difference(len(changes), fmean(changes)) if changes else None)
        # Without any spread the t statistic is undefined.
        if changes and max(changes) - min(changes) > _noise([*one.values(), *other.values()]):
            testable[len(changes)].append((number, changes))
    for n, group in testable.items():
        from scipy.special import stdtr, stdtrit

        values = np.array([changes for _, changes in group])
        diff, std = values.mean(1), values.std(1, ddof=1)
        half = stdtrit(n - 1, 1 - LEVEL / 2) * std / n**0.5
        columns = np.array([diff, diff - half, diff + half, 2 * stdtr(n - 1, -abs(diff) / std * n**0.5), std])
        for (number, _), row in zip(group, columns.T.tolist(), strict=True):
            results[number] = Difference(n, *row)
    return results


def two_one_sided(diff: Array, std: Array, n: int, margin: float) -> Array:
    """Return Schuirmann's p, that of the nearer end, for a difference of at least the margin either way."""
    from scipy.special import stdtr

    p: Array = stdtr(n - 1, (abs(diff) - margin) / std * n**0.5)
    return p


def holm(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's correction: of m values, the k-th smallest counts m - k + 1 times. Their order stays."""
    p = np.asarray(p_values)
    order = p.argsort()
    p[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return list(p.tolist())

"""Simulates how often the verdicts err, and how often the seeds that a table asks for decide."""

import numpy as np
from scipy.stats import ttest_1samp

from tune.analysis.power import SEEDS, seeds_needed
from tune.analysis.statistics import HIGHER, LEVEL, LOWER, paired

RUNS, CELLS = 10_000, 5


def erring(rng: np.random.Generator, runs: int, seeds: int, margin: float) -> tuple[float, float]:
    """The share of families with a false difference if all cells equal their baseline, and with a false
    equivalence if each is one margin from it. A difference has a standard deviation of 1.
    """
    different = equivalent = 0
    for scores in rng.normal(0, 0.5**0.5, (runs, CELLS + 1, seeds)):
        base, *cells = (dict(enumerate(each)) for each in scores)
        different += any(
            each and each.verdict in (HIGHER, LOWER) for each in paired([(c, base) for c in cells])
        )
        lower = {seed: score - margin for seed, score in base.items()}
        found = paired([(cell, lower) for cell in cells], [margin] * CELLS)
        equivalent += any(each and (each.p_equivalent or 1) < LEVEL for each in found)
    return different / runs, equivalent / runs


def following(
    rng: np.random.Generator, runs: int, true: float, picked_from: int = 1, margin: float | None = None
) -> tuple[float, float, float]:
    """Three seeds cannot tell, so the advice is followed. Gives its median, and how often a verdict comes of
    fresh seeds. The last is how often one comes at either look, if seeds are added to the first three.
    """

    def decided(values: np.ndarray) -> np.ndarray:
        found = ttest_1samp(values, 0, axis=1).pvalue < LEVEL
        if margin:
            sides = (-margin, "greater"), (margin, "less")
            above, below = (ttest_1samp(values, end, axis=1, alternative=side).pvalue for end, side in sides)
            found |= np.maximum(above, below) < LEVEL
        return np.asarray(found)

    drawn = rng.normal(true, 1, (runs, picked_from, 3))
    first = drawn[np.arange(runs), abs(drawn.mean(2)).argmax(1)]
    first = first[~decided(first)]
    advice = seeds_needed(first.mean(1), first.std(1, ddof=1), 3, LEVEL, margin)
    needed = np.array([each or SEEDS[-1] for each in advice])
    fresh = added = 0
    for seeds in np.unique(needed):
        own = first[needed == seeds]
        new = rng.normal(true, 1, (len(own), seeds))
        fresh += decided(new).sum()
        added += decided(np.hstack([own, new[:, 3:]])).sum()
    return float(np.median(needed)), fresh / len(first), (added + runs - len(first)) / runs


def main() -> None:
    rng = np.random.default_rng(0)
    print("difference, picked from, margin: median advice, verdicts on fresh seeds, and at either look")
    for true in (0, 0.25, 0.5, 1, 2):
        for picked_from, margin in ((1, None), (10, None), (1, 1.0)):
            median, fresh, added = following(rng, RUNS, true, picked_from, margin)
            print(f"{true}, {picked_from}, {margin}: {median:g}, {fresh:.1%}, {added:.1%}")
    for seeds in (3, 10):
        different, equivalent = erring(rng, RUNS, seeds, margin=3)
        print(f"{seeds} seeds: false differences {different:.1%}, false equivalences {equivalent:.1%}")


if __name__ == "__main__":
    main()

"""How many new seeds would probably decide a comparison that its own seeds left open."""

from functools import cache

import numpy as np

from seqml.protocols.metrics import Array

SEEDS = (4, 5, 6, 8, 10, 15, 20, 30, 50, 100, 200, 500, 1000)
"""The answers that it gives. Finer steps would claim more than a few seeds can know."""
CHANCE = 0.8
QUANTILES = 32


def seeds_needed(diff: Array, std: Array, n: int, level: float, margin: float | None) -> list[int | None]:
    """Return the fewest `SEEDS` that have the `CHANCE`, for each mean and deviation of n differences."""
    needed, left = np.zeros(len(diff), int), np.arange(len(diff))
    for seeds in SEEDS:
        enough = chance_of_verdict(diff[left], std[left], n, seeds, level, margin) >= CHANCE
        needed[left[enough]], left = seeds, left[~enough]
        if not len(left):
            break
    return [number or None for number in needed.tolist()]


def chance_of_verdict(
    diff: Array, std: Array, n: int, seeds: int, level: float, margin: float | None
) -> Array:
    """Return the predictive power of a test at `level` on so many new seeds.

    A few seeds leave the true mean and spread vague, so the power is averaged over their posterior under the
    prior 1/sigma. Below, all is in units of sigma, and the new t statistic has its normal approximation.
    """
    from scipy.special import ndtr, stdtrit

    per_sigma = _std_over_sigma(n) / std[:, None]
    mean = diff[:, None] * per_sigma
    mean_std = 1 - 1 / (4 * (seeds - 1))
    two_sided, one_sided = stdtrit(seeds - 1, [1 - level / 2, 1 - level]) / seeds**0.5

    def within(bound: Array, critical: float) -> Array:
        """Return the chance that the new mean lies within ±bound, which holds `critical` new deviations."""
        error = (1 / n + 1 / seeds + critical**2 / (2 * (seeds - 1))) ** 0.5
        chance: Array = ndtr((bound - mean) / error) - ndtr((-bound - mean) / error)
        return chance.clip(min=0)

    undecided = within(two_sided * mean_std, two_sided)
    if margin:
        undecided = (undecided - within(margin * per_sigma - one_sided * mean_std, one_sided)).clip(min=0)
    decided: Array = 1 - undecided.mean(1)
    return decided


@cache
def _std_over_sigma(n: int) -> Array:
    """Return the ratio at evenly spaced quantiles."""
    from scipy.special import chdtri

    ratios: Array = np.sqrt(chdtri(n - 1, (np.arange(QUANTILES) + 0.5) / QUANTILES) / (n - 1))
    return ratios

"""ACC, BWT and tau, as pure functions of an accuracy matrix.

`matrix[t][i]`, for i <= t, is the accuracy in percent on task or domain i after learning t. Joint training
has the final row alone. What is undefined is None.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

Matrix = Sequence[Sequence[float]]

TAU_RANGE = (1e-3, 1e5)
MEASURABLE_LENGTHS = 10
"""A tau of more than this many times the curve's length lowers it by under 5% of its height above chance."""
LEAST_AMPLITUDE = 1.0
"""A fit that starts fewer points than this above chance has nothing to decay."""


def acc(matrix: Matrix) -> float:
    """Mean accuracy over everything, at the end."""
    return fmean(matrix[-1])


def bwt(matrix: Matrix) -> float | None:
    """Mean change of the earlier tasks' accuracy since each was learned: forgetting is negative."""
    if len(matrix) < 2:
        return None
    return fmean(matrix[-1][i] - matrix[i][i] for i in range(len(matrix) - 1))


def learning_acc(matrix: Matrix) -> float | None:
    """Mean accuracy on each task just after it was learned."""
    if len(matrix) < len(matrix[-1]):
        return None
    return fmean(row[t] for t, row in enumerate(matrix))


def mean_curve(matrix: Matrix) -> list[float]:
    """F(t): mean accuracy over the tasks so far, the current one included."""
    return [fmean(row) for row in matrix]


def first_curve(matrix: Matrix) -> list[float]:
    return [row[0] for row in matrix]


@dataclass(frozen=True)
class Decay:
    """A fit of F(t). `amplitude` (above chance) and `rmse` are in percent; `tau` and `bound` in tasks.

    With `bound`, the decay is too slow to measure, and all that is known is that tau exceeds it.
    """

    tau: float | None = None
    amplitude: float | None = None
    rmse: float | None = None
    bound: float | None = None


def decay_curve(t: NDArray[np.float64], amplitude: float, tau: float, chance: float) -> NDArray[np.float64]:
    """F(t), if each task's accuracy is chance + amplitude * exp(-age / tau)."""
    return chance + amplitude / t * np.expm1(-t / tau) / np.expm1(-1 / tau)


def fit_decay(curve: Sequence[float], ways: int) -> Decay:
    """Fit `decay_curve` to a mean-accuracy curve by unweighted least squares (trust-region reflective)."""
    from scipy.optimize import least_squares

    if len(curve) < 3:
        return Decay()
    t, observed, chance = np.arange(1.0, len(curve) + 1), np.asarray(curve) / 100, 1 / ways
    # In log tau the problem stays well scaled from instant forgetting to none at all.
    fit = least_squares(
        lambda p: decay_curve(t, p[0], np.exp(p[1]), chance) - observed,
        x0=(min(0.5, 0.8 * (1 - chance)), np.log(5)),
        bounds=((0, np.log(TAU_RANGE[0])), (1 - chance, np.log(TAU_RANGE[1]))),
        method="trf",
        ftol=1e-12,
        xtol=1e-12,
        gtol=1e-12,
    )
    amplitude, tau = 100 * float(fit.x[0]), float(np.exp(fit.x[1]))
    rmse = 100 * float(np.sqrt(np.mean(fit.fun**2)))
    bound = float(MEASURABLE_LENGTHS * len(curve))
    if amplitude < LEAST_AMPLITUDE:
        return Decay(None, amplitude, rmse)
    return Decay(None, amplitude, rmse, bound) if tau > bound else Decay(tau, amplitude, rmse)


def summarise(matrix: Matrix, ways: int | None = None) -> dict[str, float | None]:
    """A trial's figures; given `ways`, the decay fit too."""
    figures = {"acc": acc(matrix), "bwt": bwt(matrix), "learning_acc": learning_acc(matrix)}
    if ways is None:
        return figures
    decay = fit_decay(mean_curve(matrix), ways)
    return figures | {
        "tau": decay.tau,
        "tau_amplitude": decay.amplitude,
        "tau_rmse": decay.rmse,
        "tau_bound": decay.bound,
    }

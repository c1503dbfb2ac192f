"""ACC, BWT, forgetting, forward transfer and tau, as pure functions of an accuracy matrix.

`matrix[t][i]`, for i <= t, is the accuracy in percent on task or domain i after learning t. Joint training
has the final row alone. What is undefined is None, as are the entries that `score_every` leaves out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Matrix = Sequence[Sequence[float]]

Array = NDArray[np.float64]

TAU_RANGE = (1e-3, 1e5)
FASTEST_TAU = 0.3
"""With a smaller tau, the task before the latest keeps under 4% of its height above chance."""
MEASURABLE_LENGTHS = 10
"""A tau of more than this many times the curve's length lowers it by under 5% of its height above chance."""
LEAST_AMPLITUDE = 1.0
"""A fit that starts fewer points than this above chance has nothing to decay."""
LARGEST_RISE = 0.25
"""A curve that climbs by more than this share of its amplitude is no decay."""
JITTER_STEPS = 4
"""A climb of up to this many of a curve's median steps is noise."""

_GRID = np.log(np.geomspace(*TAU_RANGE, 200))
_GOLDEN = (np.sqrt(5) - 1) / 2
_ROUNDS = 32
"""These narrow two steps of the grid to 4e-8 in log tau, past which rounding hides the slope."""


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


def forgetting(matrix: Matrix) -> float | None:
    """Mean fall of the earlier tasks' accuracy from its best before the last stage: lower is better."""
    if len(matrix) < 2 or any(None in row for row in matrix):
        return None
    return fmean(max(row[i] for row in matrix[i:-1]) - matrix[-1][i] for i in range(len(matrix) - 1))


def fwt(forward: Matrix) -> float | None:
    """Mean gain on each later domain, from before any training to just before that domain's own.

    `forward[t]` holds the accuracies on domains t, t + 1 and so on, after t domains were learned.
    """
    return fmean(forward[t][0] - forward[0][t] for t in range(1, len(forward))) if len(forward) > 1 else None


def mean_curve(matrix: Matrix) -> list[Any]:
    """F(t): mean accuracy over the tasks so far, the current one included."""
    return [None if None in row else fmean(row) for row in matrix]


def first_curve(matrix: Matrix) -> list[float]:
    return [row[0] for row in matrix]


@dataclass(frozen=True)
class Decay:
    """A fit of F(t). `amplitude` (above chance) and `rmse` are in percent; `tau` and `bound` in tasks.

    With `bound`, the decay cannot be measured: tau is below it if it is `FASTEST_TAU`, and else above it.
    """

    tau: float | None = None
    amplitude: float | None = None
    rmse: float | None = None
    bound: float | None = None

    def figures(self, prefix: str = "") -> dict[str, float | None]:
        parts = {"": self.tau, "_amplitude": self.amplitude, "_rmse": self.rmse, "_bound": self.bound}
        return {f"{prefix}tau{name}": value for name, value in parts.items()}

    @classmethod
    def of(cls, figures: Mapping[str, float | None], prefix: str = "") -> Self:
        """The inverse of `figures`."""
        return cls(*(figures.get(f"{prefix}tau{name}") for name in ("", "_amplitude", "_rmse", "_bound")))

    def checked(self, curve: Sequence[float]) -> Self:
        """The fit, or an empty one if the curve that it was made to is no decay.

        The model never rises. A curve contradicts it if it climbs, from any point to a later one, by more
        than its own jitter, and by more than `LARGEST_RISE` or than the whole fall that tau stands for.
        """
        if self.amplitude is None:
            return self
        allowed = LARGEST_RISE * self.amplitude
        if self.tau:
            end = decay_curve(np.array(len(curve), float), self.amplitude, self.tau, 0)
            allowed = min(allowed, self.amplitude - float(end))
        rise = (curve - np.minimum.accumulate(curve)).max()
        if rise > allowed and rise > JITTER_STEPS * np.median(np.abs(np.diff(curve))):
            return type(self)()
        return self


def decay_curve(t: Array, amplitude: float, tau: float | Array, chance: float) -> Array:
    """F(t), if each task's accuracy is chance + amplitude * exp(-age / tau)."""
    return chance + amplitude / t * np.expm1(-t / tau) / np.expm1(-1 / tau)


def fit_decay(curve: Sequence[float], ways: int) -> Decay:
    return fit_decays(np.array([curve], float), ways)[0].checked(curve)


def fit_decays(curves: Array, ways: int) -> list[Decay]:
    """Fit `decay_curve` to each of `curves`, (cells, tasks) in percent, by unweighted least squares.

    For a given tau the best amplitude has a closed form, which leaves a search along log tau. It starts from
    a grid over the whole range, since a noisy curve can have several local minima. The fits are not
    `checked`.
    """
    cells, length = curves.shape
    if length < 3:
        return [Decay()] * cells
    t, heights, ceiling = np.arange(1.0, length + 1), curves - 100 / ways, 100 - 100 / ways

    def shapes(log_tau: Array) -> Array:
        return decay_curve(t, 1, np.exp(log_tau)[:, None], 0)

    def fit(log_tau: Array) -> tuple[Array, Array]:
        """Each curve's best amplitude at its own tau, and the mean squared error."""
        shape = shapes(log_tau)
        amplitude = np.clip((shape * heights).sum(1) / (shape**2).sum(1), 0, ceiling)
        return amplitude, ((amplitude[:, None] * shape - heights) ** 2).mean(1)

    on_grid = shapes(_GRID)
    # Not a matrix product, whose rounding would depend on the other curves.
    overlap, norm = np.einsum("ct,gt->cg", heights, on_grid), (on_grid**2).sum(1)
    scale = np.clip(overlap / norm, 0, ceiling)
    nearest = (scale * (scale * norm - 2 * overlap)).argmin(1)
    # Golden-section search: `best` divides the bracket from `near` to `far`, whichever way round they lie.
    near, far = _GRID[np.maximum(nearest - 1, 0)], _GRID[np.minimum(nearest + 1, len(_GRID) - 1)]
    best = far + _GOLDEN * (near - far)
    least = fit(best)[1]
    for _ in range(_ROUNDS):
        probe = near + _GOLDEN * (far - near)
        error = fit(probe)[1]
        better = error < least
        near, far = np.where(better, best, probe), np.where(better, far, near)
        best, least = np.where(better, probe, best), np.minimum(error, least)
    figures = np.stack([np.exp(best), fit(best)[0], np.sqrt(least)], axis=1).tolist()
    return [_judge(tau, amplitude, rmse, length) for tau, amplitude, rmse in figures]


def _judge(tau: float, amplitude: float, rmse: float, length: int) -> Decay:
    if amplitude < LEAST_AMPLITUDE:
        return Decay(None, amplitude, rmse)
    measurable = min(max(tau, FASTEST_TAU), float(MEASURABLE_LENGTHS * length))
    return Decay(tau, amplitude, rmse) if tau == measurable else Decay(None, amplitude, rmse, measurable)


def summarise(matrix: Matrix, ways: int | None = None) -> dict[str, float | None]:
    """A trial's figures; given `ways`, the decay fit too."""
    figures = {"acc": acc(matrix), "bwt": bwt(matrix), "learning_acc": learning_acc(matrix)}
    return figures if ways is None else figures | fit_decay(mean_curve(matrix), ways).figures()


def of_split(
    scores: Mapping[str, Any], split: str, *, ways: int | None = None, domains: Sequence[str] = ()
) -> dict[str, float | None]:
    """Return all figures of "val" or "test". A domain that comes twice has its later place's."""
    prefix = "val_" if split == "val" else ""
    if (matrix := scores.get(f"{prefix}matrix")) is None:
        return dict.fromkeys(summarise(scores["matrix"], ways))
    figures = summarise(matrix, ways) | {"forgetting": forgetting(matrix), "worst_acc": min(matrix[-1])}
    figures |= {f"acc.{name}": value for name, value in zip(domains, matrix[-1], strict=False)}
    if (forward := scores.get(f"{prefix}forward_matrix")) is not None:
        figures["fwt"] = fwt(forward)
    if unseen := scores.get(f"{prefix}unseen"):
        figures["unseen_acc"] = fmean(unseen)
    if routing := scores.get(f"{prefix}routing"):
        figures["routing_acc"] = fmean(routing)
    return figures

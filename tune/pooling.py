"""`seqml.metrics.fit_decay` for many curves at once.

A table refits every cell's pooled curve, and a general solver takes minutes over thousands of them. For a
given tau the best amplitude has a closed form, which leaves a search along log tau alone.
"""

import numpy as np
from numpy.typing import NDArray

from seqml.metrics import LEAST_AMPLITUDE, MEASURABLE_LENGTHS, TAU_RANGE, Decay, decay_curve

Array = NDArray[np.float64]

GRID = np.log(np.geomspace(*TAU_RANGE, 200))
GOLDEN = (np.sqrt(5) - 1) / 2
ROUNDS = 32
"""These narrow two steps of the grid to 4e-8 in log tau, past which rounding hides the slope."""


def fit_decays(curves: Array, ways: int) -> list[Decay]:
    """`curves` is (cells, tasks), in percent."""
    cells, length = curves.shape
    if length < 3:
        return [Decay()] * cells
    t, heights, ceiling = np.arange(1.0, length + 1), curves - 100 / ways, 100 - 100 / ways

    def shapes(log_tau: Array) -> Array:
        return decay_curve(t, 1, np.exp(log_tau)[:, None], 0)  # type: ignore[arg-type]

    def fit(log_tau: Array) -> tuple[Array, Array]:
        """Each curve's best amplitude at its own tau, and the mean squared error."""
        shape = shapes(log_tau)
        amplitude = np.clip((shape * heights).sum(1) / (shape**2).sum(1), 0, ceiling)
        return amplitude, ((amplitude[:, None] * shape - heights) ** 2).mean(1)

    on_grid = shapes(GRID)
    overlap, norm = heights @ on_grid.T, (on_grid**2).sum(1)
    scale = np.clip(overlap / norm, 0, ceiling)
    nearest = (scale * (scale * norm - 2 * overlap)).argmin(1)
    # Golden-section search: `best` divides the bracket from `near` to `far`, whichever way round they lie.
    near, far = GRID[np.maximum(nearest - 1, 0)], GRID[np.minimum(nearest + 1, len(GRID) - 1)]
    best = far + GOLDEN * (near - far)
    least = fit(best)[1]
    for _ in range(ROUNDS):
        probe = near + GOLDEN * (far - near)
        error = fit(probe)[1]
        better = error < least
        near, far = np.where(better, best, probe), np.where(better, far, near)
        best, least = np.where(better, probe, best), np.minimum(error, least)
    figures = np.stack([np.exp(best), fit(best)[0], np.sqrt(least)], axis=1).tolist()
    return [_judge(tau, amplitude, rmse, length) for tau, amplitude, rmse in figures]


def _judge(tau: float, amplitude: float, rmse: float, length: int) -> Decay:
    bound = float(MEASURABLE_LENGTHS * length)
    if amplitude < LEAST_AMPLITUDE:
        return Decay(None, amplitude, rmse)
    return Decay(None, amplitude, rmse, bound) if tau > bound else Decay(tau, amplitude, rmse)

import math

import numpy as np
import pytest
from scipy.optimize import curve_fit, least_squares

from seqml.protocols import metrics


def decaying_matrix(amplitude, tau, length, chance=20):
    return [[chance + amplitude * math.exp(-(t - i) / tau) for i in range(t + 1)] for t in range(length)]


def test_worked_matrix():
    matrix = [[80], [70, 90], [60, 85, 50]]
    assert metrics.summarise(matrix) == pytest.approx({"acc": 65, "bwt": -12.5, "learning_acc": 220 / 3})
    assert metrics.mean_curve(matrix) == [80, 80, 65]
    assert metrics.first_curve(matrix) == [80, 70, 60]


def test_forgetting_is_the_fall_from_the_best_before_the_last_stage():
    """The first task peaks at 85 and ends at 60. The second ends 5 above its best. The third has no past."""
    assert metrics.forgetting([[80], [85, 90], [60, 95, 50]]) == (25 - 5) / 2
    assert metrics.forgetting([[70]]) is metrics.forgetting([[70, 50]]) is None


def test_forward_transfer_is_the_gain_over_the_untrained_network_just_before_a_domains_turn():
    """The second domain goes from 30 to 36, and the third from 40, by way of 99, to 38."""
    assert metrics.fwt([[20, 30, 40], [36, 99], [38]]) == (6 - 2) / 2
    assert metrics.fwt([[20]]) is None


def test_further_figures_of_both_splits():
    scores = {"matrix": [[80], [60, 70]], "unseen": [30, 50], "val_matrix": [[50], [55, 45]]}
    test, val = (metrics.of_split(scores, split, domains=["a", "b"]) for split in ("test", "val"))
    further = {"forgetting": 20, "worst_acc": 60, "acc.a": 60, "acc.b": 70, "unseen_acc": 40}
    assert test == {"acc": 65, "bwt": -20, "learning_acc": 75} | further
    further = {"forgetting": -5, "worst_acc": 45, "acc.a": 55, "acc.b": 45}
    assert val == {"acc": 50, "bwt": 5, "learning_acc": 47.5} | further


def test_undefined_figures_are_none():
    assert metrics.summarise([[70]]) == {"acc": 70, "bwt": None, "learning_acc": 70}
    assert metrics.summarise([[70, 50]]) == {"acc": 60, "bwt": None, "learning_acc": None}
    assert metrics.fit_decay([80, 60], 5) == metrics.Decay()


def test_worked_decay():
    curve = metrics.mean_curve(decaying_matrix(75, 12, 100))
    assert [curve[0], curve[9], curve[99]] == pytest.approx([95, 73.035863, 29.377953])
    decay = metrics.fit_decay(curve, 5)
    assert (decay.tau, decay.amplitude, decay.rmse) == pytest.approx((12, 75, 0), abs=1e-5)
    assert decay.bound is None


@pytest.mark.parametrize("ways", [2, 5, 20])
@pytest.mark.parametrize("tau", [0.4, 3, 40, 280])
def test_fit_recovers_any_measurable_decay(ways, tau):
    decay = metrics.fit_decay(metrics.mean_curve(decaying_matrix(45, tau, 30, 100 / ways)), ways)
    assert (decay.tau, decay.amplitude) == pytest.approx((tau, 45), rel=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_fit_agrees_with_the_papers_recipe_on_noisy_curves(seed):
    def model(t, a, tau):
        return 0.2 + a / t * (1 - np.exp(-t / tau)) / (1 - np.exp(-1 / tau))

    t = np.arange(1, 101)
    observed = model(t, 0.6, 3 + 4 * seed) + np.random.default_rng(seed).normal(0, 0.01, 100)
    (a, tau), _ = curve_fit(model, t, observed, p0=(0.5, 5), bounds=((0, 1e-3), (0.8, 1e5)), method="trf")
    decay = metrics.fit_decay(list(100 * observed), 5)
    rmse = np.sqrt(np.mean((model(t, a, tau) - observed) ** 2))
    assert (decay.amplitude, decay.tau, decay.rmse) == pytest.approx((100 * a, tau, 100 * rmse), rel=1e-4)


@pytest.mark.parametrize("curve", [[70.0] * 30, list(np.linspace(66, 70, 30)), [100.0] * 30])
def test_a_curve_that_does_not_fall_gives_a_bound(curve):
    decay = metrics.fit_decay(curve, 5)
    assert (decay.tau, decay.bound) == (None, 300)


def noisy_fits(matrix, runs=20, count=200):
    """Tasks differ in difficulty, learning one shifts all the others, and each has 25 queries."""
    rng, length = np.random.default_rng(0), len(matrix)
    heights = np.array([[*row, *[20] * (length - len(row))] for row in matrix]) - 20
    noise = heights * (rng.normal(0, 0.2, (count, 1, length)) + rng.normal(0, 0.1, (count, length, 1)))
    noise += rng.normal(0, 6.5, (count, 1, length)) + rng.normal(0, 6.5, (count, length, length))
    curves = 20 + np.tril(heights + noise / runs**0.5).sum(2) / np.arange(1, length + 1)
    return [fit.checked(curve) for fit, curve in zip(metrics.fit_decays(curves, 5), curves, strict=True)]


@pytest.mark.parametrize(
    ("amplitude", "tau", "length", "runs", "share"),
    [
        (55, 4, 30, 20, 1),
        (55, 4, 10, 6, 1),
        (55, 30, 30, 20, 1),
        (15, 4, 30, 20, 0.95),
        (55, 300, 100, 20, 0.9),
    ],
)
def test_a_noisy_decay_keeps_its_tau(amplitude, tau, length, runs, share):
    taus = [fit.tau for fit in noisy_fits(decaying_matrix(amplitude, tau, length), runs) if fit.tau]
    assert len(taus) >= 200 * share
    assert np.median(taus) == pytest.approx(tau, rel=0.1)


@pytest.mark.parametrize("length", [30, 100])
@pytest.mark.parametrize(
    "corners",
    [
        {1: 30, 100: 95},
        {1: 20, 3: 21, 5: 46, 16: 36, 30: 31, 100: 24},
        {1: 20, 2: 70, 10: 45, 30: 30, 100: 23},
        {1: 40, 5: 60, 15: 40, 30: 30, 100: 23},
        {1: 70, 10: 35, 30: 70},
    ],
    ids=["rising", "objective final", "first task lost", "hump", "valley"],
)
def test_a_curve_that_is_no_decay_has_no_fit(corners, length):
    curve = np.interp(np.arange(1, length + 1), list(corners), list(corners.values()))
    fits = [metrics.fit_decay(curve, 5), *noisy_fits([[value] * t for t, value in enumerate(curve, 1)])]
    assert np.mean([fit == metrics.Decay() for fit in fits]) >= 0.99


def test_a_noisy_flat_curve_has_no_tau():
    """But for the few whose first tasks are so easy that they fall as a slow decay does."""
    assert np.mean([bool(fit.tau) for fit in noisy_fits(decaying_matrix(15, math.inf, 100))]) <= 0.02
    assert np.mean([fit.bound == 1000 for fit in noisy_fits(decaying_matrix(55, math.inf, 100))]) > 0.95


@pytest.mark.parametrize("level", [20.0, 15.0, 20.4])
def test_a_curve_at_chance_has_neither_tau_nor_bound(level):
    decay = metrics.fit_decay([level] * 30, 5)
    assert (decay.tau, decay.bound) == (None, None)


@pytest.mark.parametrize("tau", [1e-6, 0.05, 0.29])
def test_a_decay_too_fast_to_measure_gives_a_bound(tau):
    decay = metrics.fit_decay(metrics.mean_curve(decaying_matrix(60, tau, 30)), 5)
    assert (decay.tau, decay.bound, decay.amplitude) == (None, 0.3, pytest.approx(60))


@pytest.mark.parametrize(("length", "ways"), [(3, 5), (10, 2), (30, 5), (100, 20)])
def test_no_start_of_a_general_solver_finds_a_better_fit_of_a_noisy_curve(length, ways):
    def model(t, amplitude, log_tau):
        return 100 / ways + amplitude * np.cumsum(np.exp(-(t - 1) / np.exp(log_tau))) / t

    rng, t = np.random.default_rng(length), np.arange(1.0, length + 1)
    bounds = ((0, np.log(1e-3)), (100 - 100 / ways, np.log(1e5)))
    curves = [model(t, rng.uniform(-5, 90), rng.uniform(-4, 8)) + rng.normal(0, 3, length) for _ in range(8)]
    for curve, decay in zip(curves, metrics.fit_decays(np.array(curves), ways), strict=True):
        assert decay.checked(curve) == metrics.fit_decay(curve, ways)
        for start in (-2, 1, 5):
            fit = least_squares(lambda p, curve=curve: model(t, *p) - curve, (20, start), bounds=bounds)
            assert decay.rmse <= np.sqrt(np.mean(fit.fun**2)) + 1e-7

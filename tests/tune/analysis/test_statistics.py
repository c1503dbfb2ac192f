"""The tests and intervals against cases worked without SciPy."""

import math

import numpy as np
import pytest

from seqml.protocols.metrics import decay_curve
from tune.analysis.decay import intervals
from tune.analysis.statistics import holm, paired


def by_seed(*values):
    return dict(enumerate(values))


def test_students_sleep_data():
    first = by_seed(0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0)
    second = by_seed(1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4)
    (found,) = paired([(second, first)])
    assert (found.n, found.verdict) == (10, "higher")
    assert [found.diff, found.low, found.high] == pytest.approx([1.58, 0.7001, 2.4599], abs=1e-4)
    assert found.p == found.p_holm == pytest.approx(0.002833, abs=1e-6)


def test_three_seeds_in_closed_form():
    """With two degrees of freedom, P(|T| > t) = 1 - t / sqrt(2 + t^2)."""
    (found,) = paired([(by_seed(51, 62, 76), by_seed(50, 60, 70))])
    error = math.sqrt(7 / 3)
    t, critical = 3 / error, 0.95 * math.sqrt(2 / (1 - 0.95**2))
    assert found.p == pytest.approx(1 - t / math.sqrt(2 + t**2))
    assert [found.low, found.high] == pytest.approx([3 - critical * error, 3 + critical * error])
    assert found.verdict == "cannot tell"


def test_two_seeds_are_too_few_however_small_p_is():
    """With one degree of freedom, T is Cauchy."""
    (found,) = paired([(by_seed(10, 10.02), by_seed(0, 0))])
    assert found.p == pytest.approx(1 - 2 / math.pi * math.atan(1001))
    assert found.verdict == "too few seeds to tell"


def test_seeds_pair_by_number():
    shuffled, apart, single = paired(
        [({2: 9, 0: 1, 7: 50}, {0: 0, 1: 99, 2: 6}), ({0: 1}, {1: 1}), ({0: 3}, {0: 1})]
    )
    assert (shuffled.n, shuffled.diff) == (2, 2)
    assert apart is None
    assert (single.diff, single.p, single.low, single.verdict) == (2, None, None, "too few seeds to tell")


def test_a_difference_without_spread_is_not_tested_and_does_not_count():
    base = by_seed(0.1, 0.2, 0.7)
    constant, tested = paired([({s: v + 0.3 for s, v in base.items()}, base), (by_seed(1, 2, 3), base)])
    assert (constant.p, constant.verdict) == (None, "same on every seed")
    assert tested.p_holm == tested.p


@pytest.mark.parametrize(
    ("raw", "corrected"),
    [([0.01, 0.04, 0.03, 0.005], [0.03, 0.06, 0.06, 0.02]), ([0.6, 0.7, 0.02, 0.02], [1, 1, 0.08, 0.08])],
)
def test_holm(raw, corrected):
    assert holm(raw) == pytest.approx(corrected)


def test_a_family_without_effects_has_a_false_finding_one_time_in_twenty():
    rng = np.random.default_rng(0)

    def any_finding():
        base, *others = (by_seed(*row) for row in rng.normal(size=(6, 3)))
        return any(each.verdict != "cannot tell" for each in paired([(own, base) for own in others]))

    # Uncorrected it is one in five. The bound is 5% and three standard errors.
    assert sum(any_finding() for _ in range(400)) <= 33


def curve(amplitude, tau):
    return decay_curve(np.arange(1.0, 21), amplitude, tau, 20)


def test_the_bootstrap_of_an_amplitude_is_that_of_a_mean():
    """With one tau the fit is linear, so the interval is the mean's: 1.96 standard errors each way."""
    amplitudes = np.random.default_rng(0).normal(50, 5, 100)
    half = 1.96 * amplitudes.std() / 10
    curves = np.array([curve(each, 4) for each in amplitudes])
    for shaped in (curves[None], curves[:, None]):
        found = intervals(shaped, 5)
        assert [found["tau_low"], found["tau_high"]] == pytest.approx([4, 4])
        ends = [found["amplitude_low"], found["amplitude_high"]]
        assert ends == pytest.approx([amplitudes.mean() - half, amplitudes.mean() + half], abs=0.2 * half)


def test_seeds_share_their_sequences_in_a_resample():
    """More seeds on the same sequences say nothing new about the sequences."""
    curves = np.array([curve(50, tau) for tau in np.linspace(2, 8, 20)])
    one, many = (intervals(np.array([curves] * seeds), 5) for seeds in (1, 9))
    assert many["tau_high"] - many["tau_low"] == pytest.approx(one["tau_high"] - one["tau_low"], rel=0.15)


def test_an_end_that_cannot_be_measured_is_open():
    slow = intervals(np.array([[curve(50, 5)], [curve(50, 1e5)]]), 5)
    assert (slow["tau_low"], slow["tau_high"]) == (pytest.approx(5), math.inf)
    fast = intervals(np.array([[curve(50, 5)], [curve(50, 0.01)]]), 5)
    assert (fast["tau_low"], fast["tau_high"]) == (0, pytest.approx(5))
    assert intervals(np.array([[curve(50, 5)]]), 5) == {}

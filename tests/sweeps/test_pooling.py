"""The fit of many curves at once, against the fit of one."""

from dataclasses import astuple

import numpy as np
import pytest

from seqml.metrics import fit_decay
from tune.pooling import fit_decays


def curve(amplitude, tau, length, ways):
    ages = np.arange(length)
    return 100 / ways + amplitude * np.cumsum(np.exp(-ages / tau)) / (ages + 1)


@pytest.mark.parametrize(("length", "ways"), [(2, 5), (10, 2), (30, 5), (100, 20)])
def test_it_agrees_with_the_fit_of_one_curve(length, ways):
    rng = np.random.default_rng(length)
    shapes = [(rng.uniform(10, 100 - 100 / ways), np.exp(rng.uniform(0, 6))) for _ in range(12)]
    shapes += [(40, 1e9), (0, 5), (-5, 5), (105 - 100 / ways, 5)]
    curves = np.array([curve(*shape, length, ways) for shape in shapes])
    curves[:12] += rng.normal(0, 0.5, (12, length))
    for found, one in zip(fit_decays(curves, ways), curves, strict=True):
        figures = [np.array(astuple(decay), float) for decay in (found, fit_decay(one, ways))]
        assert figures[0] == pytest.approx(figures[1], rel=1e-4, abs=1e-3, nan_ok=True)


def test_a_curves_fit_does_not_depend_on_the_others():
    curves = np.array([curve(75, tau, 100, 5) for tau in (3, 12, 40)])
    assert fit_decays(curves, 5)[1] == fit_decays(curves[1:2], 5)[0]
    assert fit_decays(curves, 5)[1].tau == pytest.approx(12, rel=1e-6)

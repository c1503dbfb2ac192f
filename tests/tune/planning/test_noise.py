"""Numbers that differ only by floating-point noise."""

import pytest

from tests.tune.sweeps import sweep_of
from tune.planning.choice import choose
from tune.records.wording import ticks_for
from tune.spec.sweep_file import open_sweep

NOISY = 9.999999999999999e-06


def test_their_labels_differ(cli):
    sweep = sweep_of(grid={"lr": [NOISY, 1e-5]}, baseline={"lr": 1e-5})
    run = cli("sweep", sweep, "--dry-run")
    assert (run.code, "9.999999999999999e-06" in run.out, "1e-05" in run.out) == (0, True, True)
    assert ticks_for([NOISY, 1e-5, 0.123456]) == ["9.999999999999999e-06", "1e-05", "0.1235"]


@pytest.mark.parametrize(("rates", "taken"), [([NOISY, 1e-5], 1e-5), ([NOISY, 1e-4], NOISY)])
def test_the_exact_number_is_taken_or_else_the_noisy_one(rates, taken):
    file = open_sweep(sweep_of(grid={"lr": rates}, baseline={"lr": 1e-5}))
    assert choose(file, None, {"lr": 1e-5}, None)[0].config.lr == taken

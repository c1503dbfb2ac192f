"""Objectives that are minimised, and a method's own."""

import sys

import optuna
import pytest

import tune
from tests.tune.search.landscapes import scored, search_of
from tests.tune.sweeps import DOMAINS
from tune.search.samplers import WORST, optuna_values

RATES = {"lr": [0.3, 0.1, 0.2]}


@pytest.fixture(autouse=True)
def trials(runner):
    runner.trial = lambda job: scored(job, val_forgetting=10 * job.config.lr, drift=1e5 * job.config.lr)


def test_a_minus_minimises_and_tables_keep_the_figures_sign(cli):
    cli("sweep", search_of(RATES, sampler="grid"), "search.maximize=-val_forgetting")
    tables = tune.load("s")
    assert tables.points["val_forgetting"].tolist() == [3, 1, 2]
    assert tables.summary["lr"][0] == 0.1
    shown = cli("table", "s", "--points", "--format=md", "--metrics=worst_acc").out
    assert "| 1 | 0.1 | **1.00** | 50.00 | 1 |" in shown
    assert cli("table", "s", "--points", "--format=csv", "--metrics=worst_acc").out.endswith(",50.0\n")
    storage = optuna.storages.RDBStorage(f"sqlite:///{cli('table', 's', '--format=optuna').out.strip()}")
    study = optuna.load_study(study_name=None, storage=storage)
    assert (study.best_params, study.best_value) == ({"lr": 0.1}, 1)
    storage.engine.dispose()


def test_a_methods_own_figure_is_an_objective_where_the_method_has_any(out, examples):
    grid = {"grid": {"method": ["distil:Distil", "er"]}}
    tables = tune.sweep(search_of(RATES, sampler="grid", maximize=["-drift", "val_acc"], sections=grid))
    assert tables.summary["lr"].tolist() == [0.1, 0.3]
    assert tables.points["drift"].count() == 3


def test_a_misspelt_figure_is_named(out, examples):
    tables = tune.sweep(search_of(RATES, DOMAINS | {"method": "distil:Distil"}, maximize="drfit"))
    assert "no trial has drfit" in tables.summary["notes"][0]


@pytest.mark.parametrize("objective", ["drift", "-drift", "-val_tau"])
def test_no_score_is_told_as_below_that_of_a_diverged_point(objective):
    told = [
        optuna_values(score, [objective]) for score in (None, [-sys.float_info.max], [-2e3], [0.0], [1e-9])
    ]
    assert told[0] == [WORST] and all(map(list.__lt__, told, told[1:]))
    assert optuna_values([-99.0, 300.0], ["val_bwt", "val_tau"]) == [-99, 300]

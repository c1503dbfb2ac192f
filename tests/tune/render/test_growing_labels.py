"""Growing labels, `score_every` and inner learners in tables and figures."""

import numpy as np
import pytest

import tune
from tests.tune.sweeps import ANY_INNER, TASKS, real, scripted, stored, sweep_of
from tune.render.report.figures import draw_figures

GROWING = ANY_INNER | {"labels": "growing", "ways": 2, "eval_ways": 3, "eval_length": 5}


def drawn():
    return {each.name: each for each in draw_figures(tune.load("s")._sweep)}


@pytest.mark.parametrize("trial", [GROWING, TASKS | {"score_every": 2}], ids=["growing", "score_every"])
def test_there_is_no_tau(cli, out, trial):
    cli.runner.trial = real
    printed = cli("sweep", sweep_of(trial, seeds=2)).out.partition("Tables:")[0]
    assert "BWT" in printed and "tau" not in printed
    assert "shared labels" in cli("table", "s", "--decay").err
    assert cli("report", "s").code == 0
    assert "Decay fits" not in (out / "sweeps/s/report.html").read_text()
    assert {"decay-fits", "tau-against-length"}.isdisjoint(path.stem for path in out.rglob("*.png"))


def test_each_kind_of_labels_has_its_own_figure(cli, out):
    cli.runner.trial = real
    variants = {"shared": {"labels": "shared"}, "growing": {"score_every": 2}}
    trial = GROWING | {"inner": "prototypes"}
    trials = tune.sweep(sweep_of(trial, variants=variants)).trials
    figures = drawn()
    curve, chance = figures["accuracy-against-classes"].figure.axes[0].lines
    scores = stored(out, trials["trial_id"][1], "scores.json")["mean_curve"]
    assert curve.get_xdata().tolist() == [3, 6, 12, 15]
    assert curve.get_ydata() == pytest.approx([scores[t] for t in (0, 1, 3, 4)])
    assert chance.get_ydata()[[0, -1]] == pytest.approx([100 / 3, 100 / 15])
    for name in ("accuracy-along-sequence", "decay-fits"):
        curve, *_, chance = figures[name].figure.axes[0].lines
        assert (len(curve.get_xdata()), chance.get_ydata()[0]) == (5, 100 / 3)
    assert trials["cost.state"].tolist() == tune.load("s").summary["cost.state_mean"].tolist()
    assert f"{trials['cost.state'][1]:,.0f}" in cli("table", "s", "--metrics", "cost.state").out
    rows = [line.split() for line in cli("train", sweep_of(trial | {"score_every": 3})).out.splitlines()]
    assert [(row[0], len(row)) for row in rows if row and row[0].isdigit()] == [("1", 3), ("3", 3), ("5", 3)]


def test_tau_is_fitted_above_the_chance_of_scoring(out, runner):
    matrix = [[25 + 60 * np.exp((i - t) / 3) for i in range(t + 1)] for t in range(12)]
    runner.trial = lambda job: scripted(job, matrix)
    summary = tune.sweep(sweep_of(ANY_INNER | {"inner": "ridge", "eval_ways": 4}, seeds=2)).summary
    assert summary.loc[0, ["tau", "tau_amplitude"]].tolist() == pytest.approx([3, 60], rel=1e-4)


def test_only_cells_with_the_same_labels_and_test_classes_compete(out, runner):
    runner.trial = lambda job: scripted(job, [[60.0], [50.0, 70.0 + (job.config.rotations == "train")]])
    trial = TASKS | {"ways": 2, "disjoint_classes": True}
    grid = {"labels": ["shared", "growing"], "rotations": [False, "train", True]}
    summary = tune.sweep(sweep_of(trial, grid=grid, baseline={"labels": "shared"})).summary
    assert summary["best"].tolist() == [False, True, False] * 2
    assert "labels" in summary["caveats"][3]


def test_the_few_scored_rows_of_a_long_matrix_are_wide_enough_to_see(out, runner):
    matrix = [[50.0 if t % 50 == 49 or i == t else None for i in range(t + 1)] for t in range(100)]
    runner.trial = lambda job: scripted(job, matrix)
    tune.sweep(sweep_of(TASKS | {"eval_length": 100, "score_every": 50}))
    shown = ~drawn()["accuracy-matrix"].figure.axes[0].images[0].get_array().mask
    assert np.flatnonzero(shown[:, 0]).tolist() == [0, 47, 48, 49, 97, 98, 99]
    assert not np.triu(shown, 1).any()

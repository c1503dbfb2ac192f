"""An earlier release stored a tau for a curve that is no decay."""

from dataclasses import replace

import numpy as np
import pytest

import tune
from seqml.protocols.metrics import decay_curve, fit_decays
from tests.tune.search.landscapes import search_of
from tests.tune.sweeps import TASKS, scripted, stored, sweep_of

T = np.arange(1.0, 31)
CURVES = {
    "both": decay_curve(T, 59, 4.4, 20),
    "final": np.interp(T, [1, 3, 5, 16, 30], [20, 21, 46, 36, 31]),
}


@pytest.fixture(autouse=True)
def unchecked(out, runner):
    def trial(job):
        curve = CURVES[job.config.objective] + job.seed
        result = scripted(job, [[value] * t for t, value in enumerate(curve.tolist(), 1)])
        (fit,) = fit_decays(curve[None], 5)
        runs = [{"mean_curve": curve.tolist(), "first_curve": curve.tolist()}] * 2
        metrics = result.metrics | fit.figures() | fit.figures("val_")
        return replace(result, metrics=metrics, scores=result.scores | {"runs": runs})

    runner.trial = trial


@pytest.mark.parametrize("seeds", [1, 3])
def test_every_table_drops_it_and_the_store_keeps_its_files(cli, out, seeds):
    grid = {"objective": ["both", "final"]}
    tables = tune.sweep(sweep_of(TASKS, grid=grid, baseline={"objective": "both"}, seeds=seeds))
    last = tables.trials.iloc[-1]
    before = stored(out, last["trial_id"])["metrics"]
    assert before["tau"] > 50 and (last["acc"], last["bwt"]) == (before["acc"], before["bwt"])
    assert tables.trials["tau"].notna().tolist() == [True] * seeds + [False] * seeds
    assert tables.summary.loc[1, ["tau", "tau_bound", "val_tau", "tau_mean", "tau_diff"]].isna().all()
    assert tables.decay.loc[1, "tau":"tau_rmse"].isna().all()
    for table in (tables.trials, tables.summary):
        assert table.iloc[-1][["tau_amplitude", "tau_rmse", "val_tau_amplitude"]].isna().all()
    assert tables.decay.loc[0, "tau_low"] == pytest.approx(4.4, abs=0.1)
    assert "tau" not in set(tables.effects["metric"])
    assert "no decay" in cli("table", "s", "--decay", "--format=latex").out


def test_it_cannot_win_a_search():
    search = search_of({"objective": ["final", "both"]}, TASKS, sampler="grid", maximize="val_tau")
    tables = tune.sweep(search)
    assert tables.points["status"].tolist() == ["unscored", "done"]
    assert tables.summary["objective"].tolist() == ["both"]


def test_its_report_is_drawn_without_any_fit(cli, out):
    tune.sweep(sweep_of(TASKS | {"objective": "final"}))
    cli("report", "s")
    assert {"decay-fits", "tau-against-length"} <= {path.stem for path in out.rglob("*.png")}

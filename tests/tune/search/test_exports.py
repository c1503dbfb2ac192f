"""A stored search, read without what made it."""

import io
import json
import shutil
from pathlib import Path

import optuna
import pandas as pd
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

import tune
from tests.tune.processes import HEAVY, loaded_by_commands
from tests.tune.search.landscapes import LR, hill, search_of
from tests.tune.sweeps import DOMAINS, scripted


def test_optuna_opens_the_export(cli):
    space = {"lr": LR, "steps": {"low": 1, "high": 9}, "domains": {"permutations": DOMAINS["domains"]}}
    cli.runner.trial = lambda job: scripted(job, status="diverged") if job.config.lr > 0.01 else hill(job)
    grid = {"grid": {"method": ["er", "sequential"]}}
    cli("sweep", search_of(space, seeds=2, trials=14, maximize=["val_acc", "val_bwt"], sections=grid))
    tables = tune.load("s")
    for _ in range(2):  # the second export replaces the first
        storage = f"sqlite:///{cli('table', 's', '--format', 'optuna').out.strip()}"
    names = optuna.get_all_study_names(storage)
    assert names == ["cell 0 method=er", "cell 1 method=sequential"]
    for cell, name in enumerate(names):
        study = optuna.load_study(study_name=name, storage=storage)
        points = tables.points[tables.points["cell"] == cell]
        assert study.metric_names == ["val_acc", "val_bwt"]
        assert set(points["status"]) == {"done", "diverged"}
        assert [trial.number for trial in study.best_trials] == points[points["pareto"]]["point"].tolist()
        for trial, point in zip(study.trials, points.itertuples(), strict=True):
            done = point.status == "done"
            assert trial.state.name == ("COMPLETE" if done else "FAIL")
            assert trial.values == ([point.val_acc, point.val_bwt] if done else None)
            assert (trial.params["lr"], trial.params["steps"]) == (point.lr, point.steps)
            assert " > ".join(json.loads(trial.params["domains"])) == point.domains
            own = tables.trials.query(f"cell == {cell} and point == {point.point}")["trial_id"].tolist()
            assert trial.user_attrs == {"status": point.status, "chosen": point.chosen, "trial_ids": own}
        assert trial.distributions["lr"] == FloatDistribution(1e-6, 1, log=True)
        assert trial.distributions["steps"] == IntDistribution(1, 9)
        assert isinstance(trial.distributions["domains"], CategoricalDistribution)


def test_an_unfinished_search_exports_too(cli):
    cli.runner.interrupt_at = 2
    assert cli("sweep", search_of({"lr": [0.1, 0.2, 0.3]})).code == 130
    run = cli("table", "s", "--format", "optuna")
    assert run.err == ""
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{run.out.strip()}")
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "COMPLETE", "WAITING"]
    assert "the best point so far" in cli("table", "s", "--points").out


def test_points_in_every_format(cli, out):
    name = r"=a_b|\input{x} [red]"
    cli("sweep", search_of({"lr": [0.1, 0.001]}, sampler="grid", sections={"variants": {name: {}}}))
    points = tune.load("s").points
    text = cli("table", "s", "--points", "--format", "csv").out
    assert text == (out / "sweeps/s/points.csv").read_text()
    assert pd.read_csv(io.StringIO(text))["variant"].tolist() == [f"'{name}"] * 2
    pd.testing.assert_frame_equal(
        pd.read_parquet(cli("table", "s", "--points", "--format", "parquet").out.strip()), points
    )
    assert f"search: cell 0 {name}" in cli("table", "s", "--points").out
    assert cli("table", "s", "--points", "--format", "md").out.splitlines() == [
        r"Search: cell 0 =a\_b\|\\input{x} \[red\]",
        "",
        r"| point | lr | val\_acc | n | notes |",
        "| --- | --- | ---: | ---: | --- |",
        r"| 1 | 0.001 | **80.02** | 1 | best of 2 points by val\_acc |",
        "| 0 | 0.1 | 70.02 | 1 |  |",
    ]
    latex = cli("table", "s", "--points", "--format", "latex").out.splitlines()
    assert [line[0] for line in latex if r"\input" in line] == ["%"]
    assert r"1 & 0.001 & \textbf{80.02} & 1 & best of 2 points by val\_acc \\" in latex


def test_a_changed_search_keeps_its_earlier_tables(cli, out):
    cli("sweep", search_of(trials=2))
    cli("table", "s", "--format", "optuna")
    cli("sweep", search_of(trials=3))
    assert len(pd.read_csv(out / "sweeps/s/history/1/points.csv")) == 2
    assert (out / "sweeps/s/history/1/optuna.db").exists()
    assert not (out / "sweeps/s/optuna.db").exists()


def test_a_stored_search_needs_no_optuna_ray_or_torch(cli):
    cli("sweep", search_of(trials=14, final_seeds=[3]))
    assert not loaded_by_commands("table s --points", "table s", "sweep file.yaml") & HEAVY


def test_a_moved_store_needs_no_data(out, runner, monkeypatch):
    before = tune.sweep(search_of(trials=14, final_seeds=[3]))
    shutil.move(out, "moved")
    monkeypatch.setattr("seqml.data.load", None)
    after = tune.load("s", Path("moved"))
    for name in ("points", "trials", "summary"):
        pd.testing.assert_frame_equal(getattr(after, name), getattr(before, name))


def test_status_names_a_trial_by_its_point_and_counts_what_is_to_come(cli):
    cli.runner.trial = lambda job: scripted(job, status="failed") if job.config.lr == 0.2 else hill(job)
    cli.runner.interrupt_at = 2
    cli("sweep", search_of({"lr": [0.1, 0.2, 0.3]}, sampler="grid", final_seeds=[4, 5]))
    shown = cli("status", "s").out
    assert "Searches will add up to 2 trials" in shown and "lr=0.2 seed=0: it broke" in shown

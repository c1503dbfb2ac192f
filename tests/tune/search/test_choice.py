"""Which point wins, and what the tables report of it."""

import json
import random
import statistics

import optuna
import pandas as pd
import pytest

import tune
from tests.tune.search.landscapes import LR, hill, scored, search_of
from tests.tune.sweeps import DOMAINS, TASKS, scripted, sweep_of
from tune.search.scores import front

RATES = {"lr": [0.1, 0.01, 0.001]}


def test_the_mean_validation_score_chooses_and_the_test_figures_are_shown(cli):
    validation = {0.1: [99, 10, 10], 0.01: [50, 51, 55], 0.001: [51, 51, 51]}
    test = {0.1: [90, 90, 90], 0.01: [40, 42, 47], 0.001: [95, 95, 95]}
    cli.runner.trial = lambda job: scored(
        job, val_acc=validation[job.config.lr][job.seed], acc=test[job.config.lr][job.seed]
    )
    run = cli("sweep", search_of(RATES, seeds=3, sampler="grid"))
    assert run.code == 0
    assert f"0.01 43.00 ± {statistics.stdev(test[0.01]):.2f}" in " ".join(run.out.split())
    tables = tune.load("s")
    assert tables.points["val_acc"].tolist() == pytest.approx([119 / 3, 52, 51])
    assert tables.points["chosen"].tolist() == [False, True, False]
    assert not {"acc", "bwt", "acc_mean"} & set(tables.points)
    assert tables.trials[tables.trials["reported"]]["acc"].tolist() == test[0.01]
    assert tables.summary[["point", "lr", "n", "val_acc_mean"]].to_numpy().tolist() == [[1, 0.01, 3, 52]]


def test_a_tie_goes_to_the_earlier_point(out, runner):
    runner.trial, runner.workers = scripted, 3
    assert tune.sweep(search_of(RATES, sampler="grid")).summary["lr"].tolist() == [0.1]


@pytest.mark.parametrize("status", ["failed", "diverged"])
def test_a_point_short_of_a_seed_never_wins(cli, status):
    def trial(job):
        if job.config.lr != 0.1:
            return hill(job)
        return scripted(job, status=status) if job.seed else scored(job, val_acc=100, acc=100)

    cli.runner.trial = trial
    run = cli("sweep", search_of(RATES, seeds=3, sampler="grid", final_seeds=[5]))
    assert run.code == 1
    assert f"1 point {status}" in run.out and f"2 trials {status}" in run.err
    tables = tune.load("s")
    assert tables.points[["status", "n", "pareto", "chosen"]].to_numpy().tolist() == [
        [status, 1, False, False],
        ["done", 3, False, False],
        ["done", 3, True, True],
    ]
    assert pd.isna(tables.points["val_acc"][0])
    assert tables.summary[["lr", "complete"]].to_numpy().tolist() == [[0.001, True]]
    assert "1/3" in cli("table", "s", "--points").out


def test_a_cell_without_a_scored_point_reports_nothing(cli):
    cli.runner.trial = lambda job: (
        scripted(job, status="diverged") if job.config.method == "er" else hill(job)
    )
    sweep = search_of(trials=14, final_seeds=[5], sections={"grid": {"method": ["er", "sequential"]}})
    assert cli("sweep", sweep).code == 1
    lost, won = tune.load("s").summary.to_dict("records")
    assert lost["notes"] == "none of 14 points has a score; 14 points diverged"
    assert (lost["n"], lost["complete"], lost["best"], won["best"]) == (0, False, False, True)
    assert pd.isna(lost["acc_mean"]) and pd.isna(lost["lr"])
    for form in ("md", "latex", "csv"):
        assert "diverged" in cli("table", "s", "--points", "--format", form).out


def test_a_failure_put_right_costs_only_its_own_trials_and_may_change_the_choice(out, runner):
    def trial(job):
        if job is (runner.jobs[2:3] or [None])[0]:
            return scripted(job, status="failed")
        return scored(job, val_acc=100) if len(runner.jobs) > 21 else hill(job)

    runner.trial = trial
    before = tune.sweep(search_of(final_seeds=[5]))
    after = tune.sweep(search_of(final_seeds=[5]))
    assert after.points["lr"].tolist() == before.points["lr"].tolist()
    assert [(job.config.lr, job.seed) for job in runner.jobs[21:]] == [
        (after.points["lr"][2], s) for s in (0, 5)
    ]
    assert before.summary["point"][0] != after.summary["point"][0] == 2


def test_a_point_that_another_sweep_has_mended_wins_only_when_this_one_runs(out, runner):
    runner.trial = lambda job: scripted(job, status="failed") if job.config.lr == 0.001 else hill(job)
    sweep = search_of(RATES, final_seeds=[5])
    assert tune.sweep(sweep).summary[["lr", "complete"]].to_numpy().tolist() == [[0.01, True]]
    runner.trial = hill
    tune.sweep(sweep_of(DOMAINS | {"lr": 0.001}), name="other")
    assert tune.load("s").summary[["lr", "complete"]].to_numpy().tolist() == [[0.01, True]]
    assert tune.sweep(sweep).summary[["lr", "complete"]].to_numpy().tolist() == [[0.001, True]]


def test_final_seeds_report_every_cell(out, runner):
    grid = {"grid": {"method": ["ewc", "sequential"]}}
    runner.trial = lambda job: scored(
        job, val_acc=-abs(job.config.flat().get("method.strength", 0) - 20), acc=float(job.seed)
    )
    sweep = search_of({"method.strength": [10, 20, 30]}, seeds=2, final_seeds=[10, 11, 15], sections=grid)
    tables = tune.sweep(sweep)
    assert tables.summary[["n", "acc_mean"]].to_numpy().tolist() == [[3, 12], [3, 12]]
    assert "reported on final seeds" in tables.summary["notes"][0]
    late = [job.config.flat().get("method.strength") for job in runner.jobs if job.seed >= 10]
    assert (late, len(runner.jobs)) == ([None] * 3 + [20] * 3, 12)
    assert tables.trials["reported"].equals(tables.trials["seed"] >= 10)


def test_a_final_seed_that_fails_leaves_the_cell_incomplete(out, runner):
    runner.trial = lambda job: scripted(job, status="failed") if job.seed == 6 else hill(job)
    row = tune.sweep(search_of(RATES, final_seeds=[5, 6])).summary.iloc[0]
    assert (row["lr"], row["n"], row["complete"]) == (0.001, 1, False)
    assert "incomplete: 1 failed" in row["notes"]


def test_each_cell_gets_the_same_budget_and_its_own_choice(out, runner):
    peaks = {"sequential": 1e-5, "er": 1e-3, "block-lr": 1e-1}
    runner.trial = lambda job: scored(job, val_acc=-abs(job.config.lr - peaks[job.config.method]))
    space = {"lr": LR, "method.hyper_lr": [1e-5, 1e-4]}
    tables = tune.sweep(search_of(space, trials=14, seeds=2, sections={"grid": {"method": list(peaks)}}))
    assert tables.trials.groupby("method").size().tolist() == [28] * 3
    for row in tables.summary.to_dict("records"):
        points = tables.points[tables.points["cell"] == row["cell"]]
        assert row["lr"] == min(points["lr"], key=lambda lr: abs(lr - peaks[row["method"]]))
        assert points["method.hyper_lr"].notna().all() == (row["method"] == "block-lr")


def test_a_variants_search_merges_over_the_files(out, runner):
    variants = {
        "inherits": {},
        "adds": {"steps": 9, "search": {"trials": 5, "space": {"meta_batch": [1, 2]}}},
        "pins": {"search": {"space": {"lr": 0.5}}},
    }
    points = tune.sweep(search_of(trials=3, sections={"variants": variants})).points
    assert points["variant"].tolist() == ["inherits"] * 3 + ["adds"] * 5 + ["pins"]
    assert points["lr"].nunique() > 5 and points["lr"].iloc[-1] == 0.5
    assert set(points["meta_batch"][3:8]) == {1, 2} and set(points["steps"][3:8]) == {9}


def test_a_variant_alone_may_search(out, runner):
    variants = {"fixed": {"lr": 0.1}, "tuned": {"search": {"space": RATES}}}
    tables = tune.sweep(sweep_of(variants=variants, baseline={"variant": "fixed"}))
    assert tables.summary["lr"].tolist() == [0.1, 0.001]
    assert len(runner.jobs) == 3  # the fixed cell is one of the points


def test_a_default_that_follows_a_searched_key_follows_it_in_every_point(out, runner):
    tune.sweep(search_of(trial=DOMAINS | {"method": "block-lr"}, trials=3))
    assert [job.config.options.max_rate / job.config.lr for job in runner.jobs] == pytest.approx([2] * 3)
    cell = json.loads((out / "sweeps/s/manifest.json").read_text())["cells"][0]
    for point, job in zip(cell["search"]["points"], runner.jobs, strict=True):
        assert cell["settings"] | point["settings"] == job.config.flat()


@pytest.mark.parametrize("objectives", [1, 2, 3])
def test_the_front_is_optunas(objectives):
    draw = random.Random(objectives)
    for _ in range(20):
        scores = [[float(draw.randrange(5)) for _ in range(objectives)] for _ in range(15)]
        study = optuna.create_study(directions=["maximize"] * objectives)
        study.add_trials(optuna.create_trial(values=values) for values in scores)
        found = front([*scores, None])
        assert sorted(found) == [trial.number for trial in study.best_trials]
        assert scores[found[0]] == max(scores)


@pytest.mark.parametrize(
    ("first", "second", "lr"), [("val_acc", "val_bwt", 1e-3), ("val_bwt", "val_acc", 1e-5)]
)
def test_tables_show_the_fronts_best_in_the_first_objective(cli, first, second, lr):
    run = cli("sweep", search_of({"lr": [1e-1, 1e-2, 1e-3, 1e-4, 1e-5]}, maximize=[first, second]))
    assert f"best of 5 points by {first}; 3 on the Pareto front" in run.out
    tables = tune.load("s")
    assert set(tables.points[tables.points["pareto"]]["lr"]) == {1e-3, 1e-4, 1e-5}
    assert tables.summary["lr"][0] == lr
    rows = cli("table", "s", "--points", "--format", "md").out.splitlines()[4:]
    assert ["Pareto front" in row for row in rows] == [True] * 3 + [False] * 2
    assert f"| {lr:g} | **" in rows[0]


def test_joint_is_searched_on_the_objectives_that_it_has(out, runner):
    sweep = search_of(RATES, maximize=["val_bwt", "val_acc"], sections={"grid": {"method": ["joint", "er"]}})
    assert [note.split(";")[0] for note in tune.sweep(sweep).summary["notes"]] == [
        "best of 3 points by val_acc",
        "best of 3 points by val_bwt",
    ]


def test_a_tau_too_slow_to_measure_counts_as_its_bound(out, runner):
    figures = {0.1: (None, None), 0.01: (None, 40.0), 0.001: (39.0, None)}
    runner.trial = lambda job: scored(
        job, **dict(zip(("val_tau", "val_tau_bound"), figures[job.config.lr], strict=True))
    )
    tables = tune.sweep(search_of(RATES, TASKS, sampler="grid", maximize="val_tau"))
    assert tables.points["status"].tolist() == ["unscored", "done", "done"]
    assert tables.summary[["lr", "notes"]].to_numpy().tolist() == [
        [0.01, "best of 3 points by val_tau; 1 point unscored"]
    ]


@pytest.mark.parametrize(
    "space", [{"shots": [1, 2]}, {"ways": [2, 3]}, {"domains": [["synthetic-shapes"], ["synthetic-colours"]]}]
)
def test_a_search_that_changes_the_problem_is_marked_in_every_table(cli, space):
    mark = f"search changes the problem: {next(iter(space))}"
    assert mark in cli("sweep", search_of(space)).out
    for form in ("md", "latex", "csv"):
        assert mark in cli("table", "s", "--format", form).out
        assert mark in cli("table", "s", "--format", form, "--points").out
    assert tune.load("s").trials["notes"].str.contains(mark).all()


def test_an_unfinished_search_is_marked_and_never_best(out, runner):
    runner.interrupt_at = 6
    with pytest.raises(KeyboardInterrupt):
        tune.sweep(sweep_of(variants={"fixed": {"lr": 0.001}, "tuned": {"search": {"space": {"lr": LR}}}}))
    fixed, tuned = tune.load("s").summary.to_dict("records")
    assert tuned["acc_mean"] > fixed["acc_mean"]
    assert (tuned["notes"], tuned["best"], fixed["best"]) == ("searching: 5 of 20 points", False, True)


def test_stale_points_are_run_again_and_the_search_follows_their_new_scores(cli, out):
    def old(job):
        result = scored(job, val_acc=job.config.lr)
        result.provenance["edits"] = "old"
        return result

    cli.runner.trial = old
    cli("sweep", search_of())
    cli.runner.trial = hill
    assert cli("sweep", search_of()).code == 2
    assert cli("sweep", search_of(), "--stale", "rerun").code == 0
    assert tune.load("s").points.equals(tune.sweep(search_of(), out / "fresh").points)
    assert tune.load("s").summary["notes"][0] == "best of 20 points by val_acc"


def test_searches_that_choose_the_same_order_have_no_spread_over_orders(out, runner):
    orders = [["synthetic-shapes", "synthetic-colours"], ["synthetic-colours", "synthetic-shapes"]]
    variants = {"a": {}, "b": {"search": {"seed": 1}}}
    tables = tune.sweep(search_of({"domains": orders}, sections={"variants": variants}, sampler="grid"))
    assert tables.summary["complete"].tolist() == [True, True] and tables.orders.empty

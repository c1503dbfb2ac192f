"""Successive halving: who goes on, and that scores on different rungs never meet."""

import json
import math
import re
from collections import Counter

import optuna
import pytest

import tune
from seqml.errors import InputError
from tests.tune.search.landscapes import LR, scored, search_of
from tests.tune.search.test_proposals import SEARCHES, every_sampler, tables_in
from tests.tune.sweeps import DOMAINS, TASKS, scripted
from tune.analysis.sweep_results import read_results
from tune.monitoring.status_reader import StatusReader, trial_names
from tune.render.report.figures import draw_figures
from tune.search.importance import importances
from tune.search.scores import promoted
from tune.spec.halving import Halving
from tune.storage.cancelled import cancel_cell
from tune.storage.store import Store

NINE = {"lr": [n / 10 for n in range(1, 10)]}
TABLE = {
    2: {0.1: 90, 0.2: 91, 0.3: 99, 0.4: 92, 0.5: 98, 0.6: 93, 0.7: 97, 0.8: 94, 0.9: 95},
    6: {0.3: 70, 0.5: 71, 0.7: 72, 0.9: 73},
    18: {0.3: 50, 0.5: 51, 0.7: 52, 0.9: 53},
}
"""By steps and lr. Shorter trials score higher, so that any mixing of rungs would show."""


def halved(space=NINE, trial=DOMAINS, sampler="grid", **search):
    return search_of(space, trial | {"steps": 18}, sampler=sampler, halving={"min_steps": 2}, **search)


def from_table(job):
    score = TABLE[job.config.steps][job.config.lr]
    return scored(job, val_acc=score, acc=score - 10)


def shifting(job):
    """The best lr falls as the steps rise."""
    x = math.log10(job.config.lr)
    return scored(job, val_acc=80 - abs(x + 2 + job.config.steps / 9) + job.seed, val_bwt=-7 - x)


def breaking(where, status="failed"):
    return lambda job: (
        scripted(job, status=status) if (job.config.lr, job.config.steps) in where else from_table(job)
    )


@pytest.fixture(autouse=True)
def table(runner):
    runner.trial = from_table


@pytest.mark.parametrize(
    ("steps", "factor", "points", "expected"),
    [
        (1350, 3, 27, {50: 27, 150: 9, 450: 3, 1350: 1}),
        (200, 3, 20, {50: 20, 150: 7, 200: 3}),
        (51, 2, 5, {50: 5, 51: 3}),
        (8000, 3, 9, {50: 9, 150: 3, 8000: 1}),
        (8000, 3, 1, {50: 1, 8000: 1}),
    ],
)
def test_rungs(steps, factor, points, expected):
    rungs = Halving(min_steps=50, factor=factor).rungs(steps, points)
    assert [(rung.steps, rung.points) for rung in rungs] == list(expected.items())


def test_ties_go_to_the_earlier_point_and_several_objectives_go_front_by_front():
    assert promoted([[1.0], None, [2.0], [1.0], [1.0]], 3) == [2, 0, 3]
    assert promoted([None, [1.0]], 2) == [1]
    scores = [[8.0, 0.0], [9.0, 1.0], [1.0, 9.0], None, [0.0, 8.0], [7.0, -1.0]]
    assert [promoted(scores, places) for places in (1, 2, 3, 9)] == [[1], [1, 2], [1, 2, 0], [1, 2, 0, 4, 5]]


@pytest.mark.parametrize("trial", [DOMAINS, TASKS], ids=["domains", "tasks"])
def test_the_best_go_on_and_only_the_last_rung_is_reported(out, runner, trial):
    found = tune.sweep(halved(trial=trial, seeds=2))
    ran = [(job.config.steps, job.config.lr) for job in runner.jobs[::2]]
    assert ran == [*((2, lr) for lr in NINE["lr"]), (6, 0.3), (6, 0.5), (6, 0.7), (18, 0.7)]
    [row] = found.summary.to_dict("records")
    assert (row["lr"], row["acc_mean"], row["n"], row["complete"]) == (0.7, 42, 2, True)
    assert row["notes"] == "best of 9 points by val_acc; halved to 1 at 18 steps"
    points = found.points.set_index("lr")
    for column, steps, lrs in (("val_acc", 18, [0.7]), ("val_acc@6", 6, [0.3, 0.5, 0.7])):
        assert points[column].dropna().to_dict() == {lr: TABLE[steps][lr] for lr in lrs}
    assert points["val_acc@2"].to_dict() == TABLE[2]
    assert points["steps"].tolist() == [2, 2, 6, 2, 6, 2, 18, 2, 2]
    assert points["status"].tolist() == ["stopped"] * 6 + ["done"] + ["stopped"] * 2
    assert points["pareto"].tolist() == points["chosen"].tolist() == (points["steps"] == 18).tolist()
    assert found.trials["steps"].tolist() == [job.config.steps for job in runner.jobs]
    assert found.trials["reported"].tolist() == [False] * 24 + [True] * 2
    plain = tune.sweep({"name": "plain", "trial": trial | {"steps": 6, "lr": 0.5}})
    assert plain.trials["trial_id"][0] == found.trials["trial_id"][20] and len(runner.jobs) == 26


def test_an_unfinished_search_has_no_figures(out, runner):
    for runner.interrupt_at, note, total in (
        (4, "searching: 4 of 9 points at 2 steps", 15),
        (11, "searching: 2 of 3 points at 6 steps", 15),
        (12, "searching: 0 of 1 point at 18 steps", 15),
    ):
        with pytest.raises(KeyboardInterrupt):
            tune.sweep(halved(final_seeds=[7, 8]))
        found = tune.load("s")
        assert found.summary["notes"][0] == note
        assert found.summary["acc_mean"].isna().all() and found.points["val_acc"].isna().all()
        assert not found.points["chosen"].any() and not found.trials["reported"].any()
        assert StatusReader(Store(out), "s").status().total == total
    found = tune.sweep(halved(final_seeds=[7, 8]))
    assert [(job.config.lr, job.config.steps, job.seed) for job in runner.jobs[13:]] == [
        (0.7, 18, 7),
        (0.7, 18, 8),
    ]
    assert found.trials.query("reported")[["seed", "steps"]].to_numpy().tolist() == [[7, 18], [8, 18]]


@every_sampler
def test_workers_restarts_and_raising_trials_change_nothing(out, runner, options):
    runner.trial = shifting
    sweep = halved({"lr": LR}, trials=16, **options)
    tune.sweep(sweep, out / "unbroken")
    assert Counter(job.config.steps for job in runner.jobs) == {2: 16, 6: 6, 18: 2}
    runner.jobs.clear()
    runner.workers = 5
    tune.sweep(halved({"lr": LR}, trials=5, **options), out / "broken")
    for further in (7, 6):
        runner.interrupt_at = len(runner.jobs) + further
        with pytest.raises(KeyboardInterrupt):
            tune.sweep(sweep, out / "broken")
    tune.sweep(sweep, out / "broken")
    assert tables_in(out / "broken") == tables_in(out / "unbroken")
    assert len({job.trial_id for job in runner.jobs}) == len(runner.jobs)


@pytest.mark.parametrize("sampler", ["tpe", "nsga2"])
def test_the_sampler_sees_the_first_rung_alone(out, runner, sampler):
    runner.trial = shifting
    short = tune.sweep(search_of(trials=16, **SEARCHES[sampler])).points
    points = tune.sweep(halved({"lr": LR}, trials=16, **SEARCHES[sampler])).points
    assert points["lr"].equals(short["lr"]) and points["val_acc@2"].equals(short["val_acc"])
    assert len(runner.jobs) == 16 + 6 + 2


def test_a_failed_point_does_not_go_on_until_it_is_put_right(out, runner):
    runner.trial = breaking({(0.3, 2), (0.7, 6)})
    found = tune.sweep(halved(), out / "mended")
    assert found.points["steps"].tolist() == [2, 2, 2, 2, 6, 2, 6, 2, 18]
    assert found.points.query("status == 'failed'")["lr"].tolist() == [0.3, 0.7]
    assert (found.summary["lr"][0], found.summary["acc_mean"][0]) == (0.9, 43)
    runner.trial = from_table
    for name in ("mended", "fresh"):
        tune.sweep(halved(), out / name)
    assert tables_in(out / "mended") == tables_in(out / "fresh")


@pytest.mark.parametrize(
    ("where", "note"),
    [
        ({(0.7, 18)}, "none of 1 point at 18 steps has a score; 1 point diverged"),
        ({(0.3, 6), (0.5, 6), (0.7, 6)}, "none of 3 points at 6 steps has a score; 3 points diverged"),
    ],
)
def test_no_lower_rung_stands_in_for_one_that_diverged(out, runner, where, note):
    runner.trial = breaking(where, "diverged")
    found = tune.sweep(halved(final_seeds=[7]))
    assert found.summary["notes"][0] == note and found.summary["acc_mean"].isna().all()
    assert StatusReader(Store(out), "s").status().state == "finished"
    assert [each.name for each in draw_figures(read_results(Store(out), "s"))] == ["search-rungs"]


def test_a_cancelled_cell_climbs_no_further_until_it_is_taken_up(out, runner):
    def cancelling(job):
        if len(runner.jobs) == 12:
            cancel_cell(Store(out).sweep("s"), 0)
        return from_table(job)

    runner.trial = cancelling
    assert tune.sweep(halved()).summary["acc_mean"].isna().all() and len(runner.jobs) == 12
    assert tune.sweep(halved()).summary["acc_mean"][0] == 42 and len(runner.jobs) == 13


def test_variants_scale_the_last_rung_or_do_without(out, runner):
    runner.trial = shifting
    variants = {"long": {"steps": {"times": 2}}, "whole": {"search": {"halving": "none"}}}
    trials = tune.sweep(halved(sections={"variants": variants})).trials
    assert Counter(zip(trials["variant"], trials["steps"], strict=True)) == {
        **{("long", 2): 9, ("long", 6): 3, ("long", 36): 1},
        ("whole", 18): 9,
    }
    assert Counter(job.config.steps for job in runner.jobs) == Counter(trials["steps"])


def test_init_random_has_no_steps_to_halve(out):
    sweep = halved({"inner_lr": [0.1, 0.2]}, TASKS, sections={"grid": {"init": ["meta", "random"]}})
    with pytest.raises(InputError, match="halving needs steps, and `init: random` takes none"):
        tune.sweep(sweep)


def test_a_search_without_halving_is_stored_as_ever(out, runner):
    runner.trial = shifting
    found = tune.sweep(search_of(trials=2, final_seeds=[7]))
    assert "rung" not in (out / "sweeps/s/manifest.json").read_text()
    assert "steps" not in {*found.points, *found.trials}


def test_commands_and_exports_tell_the_rungs_apart(cli, out):
    sweep = halved()
    lines = cli("sweep", sweep, "--dry-run").out.splitlines()
    assert lines[0].endswith("(grid search of lr: 9 points; 9 at 2 steps, 3 at 6 steps, 1 at 18 steps)")
    assert lines[1] == "s: 1 cell, 1 seed, up to 13 trials, 0 stored, up to 13 to run"
    assert "[13/13] done lr=0.7 steps=18 seed=0" in cli("sweep", sweep).err
    names = trial_names(Store(out).manifest("s"))
    [trial_id] = (each for each, name in names.items() if name == "lr=0.5 steps=6 seed=0")
    assert json.loads((out / "trials" / trial_id / "result.json").read_text())["config"]["steps"] == 6
    rows = [
        re.findall(r"[\d.]+", row)[1:5]
        for row in cli("table", "s", "--points", "--format=md").out.split("\n")
    ]
    assert [row for row in rows if row[:1] in (["0.7"], ["0.5"], ["0.3"], ["0.9"])] == [
        ["0.7", "52.00", "72.00", "97.00"],
        ["0.5", "71.00", "98.00", "1"],
        ["0.3", "70.00", "99.00", "1"],
        ["0.9", "95.00", "1"],
    ]
    study = optuna.load_study(
        study_name=None, storage=f"sqlite:///{cli('table', 's', '--format', 'optuna').out.strip()}"
    )
    assert (study.best_value, study.best_trial.intermediate_values) == (52, {2: 97, 6: 72, 18: 52})
    assert [(each.state.name, each.values) for each in study.trials].count(("PRUNED", None)) == 8


def test_importance_is_that_of_the_first_rung(out, runner):
    runner.trial = shifting
    space, found = {"lr": LR, "weight_decay": {"low": 0, "high": 1}}, []
    for sweep in (search_of(space, sampler="random", trials=9), halved(space, sampler="random", trials=9)):
        tune.sweep(sweep)
        found.append(importances(read_results(Store(out), "s").histories[0]))
    assert found[0] == found[1] != {}

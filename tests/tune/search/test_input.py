"""The `search` section as people type it, and `--dry-run`."""

import re
import shlex

import pytest

import tune
from tests.tune.processes import ROOT
from tests.tune.search.landscapes import LR, search_of
from tests.tune.sweeps import DOMAINS, TASKS, sweep_of

FAULTS = [
    (
        "search.sampler=tpee",
        "search.sampler: should be 'tpe', 'random', 'nsga2' or 'grid'; got 'tpee'. Did you mean 'tpe'",
    ),
    ("search.sampler=[tpe]", "search.sampler"),
    ("search.sampler=ray.tune.search.optuna.OptunaSearch", "name a Searcher of Ray Tune as module:Class"),
    ("search.sampler=nowhere:Mine", "search.sampler: there is no nowhere.py"),
    ("search.sampler_options.gamma=0.5", "search.sampler_options are for a Searcher of Ray Tune, not tpe"),
    ("search.sampler=grid", "search.space.lr: sampler grid needs a list"),
    ("search.trials=0", "search.trials: should be greater than or equal to 1"),
    ("search.trials=2.5", "search.trials: should be a valid integer"),
    ("search.trials=true", "search.trials: should be a valid integer"),
    ("search.trials=60000", "the limit is 100,000"),
    ("search.trails=3", "search.trails: unknown key. Did you mean 'trials'"),
    ("search.lr=[1,2]", "go under `space`"),
    ("search.pruner=median", "search.pruner: unknown key"),
    (
        "search.halving=true",
        "search.halving: should be a mapping such as {min_steps: 50, factor: 3}, or none",
    ),
    ("search.halving={}", "search.halving.min_steps: needs a value"),
    ("search.halving.min_step=1", "search.halving.min_step: unknown key. Did you mean 'min_steps'"),
    ("search.halving.min_steps=0", "search.halving.min_steps: should be greater than or equal to 1"),
    ("search.halving.min_steps=2", "search.halving.min_steps must be below steps, which is 2"),
    ("search.halving={min_steps:1}", "search.halving.min_steps:1: unknown key"),
    ("search.halving.min_steps=1 search.halving.factor=1", "factor: should be greater than or equal to 2"),
    ("search.halving.min_steps=1 search.halving.factor=2.5", "factor: should be a valid integer"),
    ("search.halving.min_steps=1 search.space.steps=[2,3]", "take steps out of search.space"),
    ("search.halving.min_steps=1 search.trials=80000", "the limit is 100,000"),
    ("search.batch=0", "search.batch: should be greater than or equal to 1"),
    ("search.sampler=nsga2 search.batch=1", "search.batch is the population"),
    ("search.seed=-1", "search.seed: should be greater than or equal to 0"),
    ("search.maximize=acc", "search.maximize: a search sees validation classes only. Write val_acc"),
    ("search.maximize=[val_ac]", "Did you mean 'val_acc'"),
    ("search.maximize=val_forgetting", "Write -val_forgetting: a leading minus minimises"),
    ("search.maximize=forgetting", "validation classes only. Write -val_forgetting"),
    ("search.maximize=acc.cub", "validation classes only. Write val_acc.cub"),
    ("search.maximize=tau_rmse", "there is no such objective"),
    ("search.maximize=lr", "there is no such objective"),
    ("search.maximize=[val_acc,-val_acc]", "lists both val_acc and -val_acc"),
    ("search.maximize=val_fwt", "this cell has no val_fwt. It needs `forward: true`"),
    ("search.maximize=val_unseen_acc", "this cell has no val_unseen_acc"),
    ("search.maximize=val_acc.cub", "this cell has no val_acc.cub"),
    ("search.maximize=[val_acc,-drift]", "needs a method with metrics()"),
    ("search.maximize=[]", "search.maximize"),
    ("search.maximize=[[val_acc]]", "search.maximize"),
    ("search.maximize=[val_acc,val_acc]", "search.maximize: lists 'val_acc' twice"),
    ("search.maximize=val_tau", "search.maximize: this cell has no val_tau"),
    ("search.maximize=[val_acc,val_tau]", "search.maximize: no searched cell has val_tau"),
    ("search.maximize=val_bwt trial.method=joint", "search.maximize: this cell has no val_bwt"),
    ("search.final_seeds=3", "search.final_seeds: should be a list"),
    ("search.final_seeds=[1]", "search.final_seeds must not have helped to choose"),
    ("search.final_seeds=[5,5]", "search.final_seeds: lists 5 twice"),
    ("search=[lr]", "search must be a mapping"),
    ("search.space=[lr]", "search.space must be a mapping"),
    ("search.space.lr=null", "search needs a `space`"),
    ("search.space.lr=[]", "search.space.lr needs a list"),
    ("search.space.lr='0.1,0.2'", "search.space.lr: put a list in brackets"),
    ("search.space.lr=[0.1,0.1]", "search.space.lr lists 0.1 twice"),
    ("search.space.lr=[0.1,-1]", "search.space: lr=-1"),
    ("search.space.lr=[0.1,.nan]", "search.space: lr=nan"),
    ("search.space.lr=[0.1,null]", "search.space: lr="),
    ("search.space.lr.low=null", "search.space.lr.low: needs a value"),
    ("search.space.lr.low=2", "search.space.lr: low (2) must be below high (1)"),
    ("search.space.lr.low=0", "search.space.lr: with log, low must be above 0"),
    ("search.space.lr.low=0 search.space.lr.log=false", "lr: should be greater than 0"),
    ("search.space.lr.low=small", "search.space.lr.low: should be a number"),
    ("search.space.lr.high=.inf", "search.space.lr.high: should be a number"),
    ("search.space.lr.log=yes", "search.space.lr.log: should be a valid boolean"),
    ("search.space.lr.step=0.1", "search.space.lr: log and step"),
    ("search.space.lr={min:\t1}", "search.space.lr.min: unknown key"),
    ("search.space.steps={low:\t1,high:\t4,step:\t2}", "search.space.steps: step must lead from low to high"),
    ("search.space.steps={low:\t1,high:\t4,step:\t0}", "search.space.steps: step must lead from low to high"),
    ("search.space.steps={low:\t1,high:\t4,step:\t1.5}", "search.space.steps.step must be a whole number"),
    ("search.space.steps={low:\t1.5,high:\t4}", "steps: should be a valid integer"),
    ("search.space.rotations={low:\t0,high:\t1}", "search.space.rotations needs a list"),
    ("search.space.shots=[1,5000]", "5000"),
    ("search.space.seed=[0,1]", "seed: a sweep lists its seeds"),
    ("search.space.protocol=[tasks,domains]", "search.space.protocol"),
    ("search.space.stesp=[1,2]", "In search.space: stesp: unknown key. Did you mean 'steps'"),
    ("search.space.length=[1,2]", "In search.space: length: applies to no trial here"),
    ("search.space.method=[{name:\ter}]", "search.space.method lists a mapping"),
    ("search.space.domains=[a,b]", "search.space.domains needs a list of sequences"),
    ("variants.a={search:\t{batch:\t0}}", "variants.a.search.batch: should be greater than or equal to 1"),
    ("variants.a={search:\t{trials:\t3}} search=null", "variants.a.search needs a `space`"),
    ("trial.lr=0.1", "search.space.lr takes its place"),
]


@pytest.mark.parametrize(("overrides", "message"), FAULTS, ids=[overrides for overrides, _ in FAULTS])
def test_a_fault_is_refused_by_its_key_before_anything_runs(cli, out, overrides, message):
    run = cli("sweep", search_of(seeds=2), *(each.replace("\t", " ") for each in overrides.split(" ")))
    assert run.code == 2
    assert message in run.err
    assert not out.exists()


def test_overrides_edit_a_search(out, runner):
    sweep = search_of({"lr": LR, "method": {"name": ["ewc"], "strength": {"low": 1, "high": 2}}})
    edits = ["search.trials=6", "search.space.lr.low=0.5", "search.space.method.strength.high=1.01"]
    points = tune.sweep(sweep, overrides=edits).points
    assert len(points) == 6
    assert points["lr"].between(0.5, 1).all() and points["method.strength"].between(1, 1.01).all()


def test_the_stored_sweep_file_runs_the_same_search(cli, out):
    cli("sweep", search_of(final_seeds=[4]), "search.trials=14", "search.space.lr.low=1e-7")
    assert "15 trials, 15 stored, 0 to run" in cli("sweep", out / "sweeps/s/sweep.yaml").err
    assert not (out / "sweeps/s/history").exists()


def test_a_dry_run_counts_what_is_stored_and_writes_nothing(cli, out):
    sweep = search_of(seeds=2, final_seeds=[5], sections={"grid": {"init": ["meta", "random"]}}, trial=TASKS)
    assert cli("sweep", sweep, "--dry-run").out.splitlines() == [
        " 0/41 stored  init=meta (tpe search of lr: 20 points, the first 12 at random)",
        "  0/1 stored  init=random",
        "s: 2 cells, 2 seeds, 1 final seed, up to 42 trials, 0 stored, up to 42 to run",
    ]
    assert not out.exists()
    cli("sweep", search_of(trials=14))
    before = (out / "sweeps/s/manifest.json").read_bytes()
    assert "14/20 stored" in cli("sweep", search_of(), "--dry-run").out
    assert "10 points, all at random" in cli("sweep", search_of(trials=10), "--dry-run").out
    assert (out / "sweeps/s/manifest.json").read_bytes() == before


def test_a_dry_run_of_a_search_needs_no_data(cli, monkeypatch):
    monkeypatch.delattr("seqml.data.loading.download")
    run = cli("sweep", search_of(trial=DOMAINS | {"domains": ["cub"]}, seeds=3), "--dry-run")
    assert run.code == 0
    assert "needs data" in run.out and "60 trials, 0 stored" in run.out and "Would download cub" in run.out


@pytest.mark.parametrize("option", [["--points"], ["--format", "optuna"]])
def test_a_sweep_without_a_search_has_no_points(cli, option):
    cli("sweep", sweep_of())
    run = cli("table", "s", *option)
    assert (run.code, run.err) == (2, "error: The sweep 's' has no search, and so no points.\n")


def test_the_manuals_first_search_runs_as_it_says(cli, out):
    page = (ROOT / "docs/sweeps.md").read_text("utf-8")
    manual = page[page.index("\n## Search\n") : page.index("\n## Ray Tune\n")]
    (out.parent / "tuned.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])
    commands = re.findall(r"^seqml (.*?) *(?:#.*)?$", manual, re.M)
    dry, first, points, more, across, halved = (cli(*shlex.split(command)) for command in commands)
    assert (halved.code, halved.out.count("halved to 2 at 18 steps")) == (0, 1)
    assert [run.code for run in (dry, first, points, more)] == [0] * 4
    assert re.search(r"# 2 cells, (.*)", manual)[1] in dry.out
    assert first.out.count("best of 16 points") == more.out.count("best of 20 points") == 1
    assert points.out.count("* the chosen point") == 2
    assert (across.code, across.out.count("shared by 2 cells")) == (0, 4)

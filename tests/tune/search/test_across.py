"""One search for cells that differ only in some keys."""

import optuna
import pytest

import tune
from tests.tune.search.landscapes import scored, search_of
from tests.tune.sweeps import DOMAINS, scripted
from tune.analysis.sweep_results import read_results
from tune.monitoring.status_reader import StatusReader
from tune.planning.plan import make_plan
from tune.records.errors import SweepError
from tune.spec.sweep_file import open_sweep
from tune.storage.cancelled import cancel_cell
from tune.storage.store import Store

FIRST, SECOND = DOMAINS["domains"], DOMAINS["domains"][::-1]
VAL_ACC = {0.1: (90, 50), 0.2: (80, 70), 0.3: (40, 75)}
"""By lr, in each order. Each order alone has another best than the two together."""


def shared(methods=("sequential",), space=None, trial=DOMAINS, **search):
    grid = {"domains": [FIRST, SECOND], "method": list(methods)}
    search = {"sampler": "grid", "across": ["domains"]} | search
    return search_of(space or {"lr": list(VAL_ACC)}, trial, sections={"grid": grid}, **search)


def from_table(job):
    second = list(job.config.domains) == SECOND
    lr = {0.2: 0.3, 0.3: 0.2}.get(job.config.lr, 0.1) if job.config.method == "er" else job.config.lr
    score = VAL_ACC[lr][second] + job.seed
    return scored(job, val_acc=score, val_bwt=-lr, acc=score - 10)


@pytest.fixture(autouse=True)
def table(runner):
    runner.trial = from_table


@pytest.mark.parametrize(("final_seeds", "seed"), [([], 0.5), ([4], 4)])
def test_all_orders_report_the_point_with_the_best_mean(cli, final_seeds, seed):
    sweep = shared(["sequential", "er"], seeds=2, final_seeds=final_seeds, maximize=["val_acc", "val_bwt"])
    trials = 4 * (6 + len(final_seeds))
    plan = cli("sweep", sweep, "--dry-run").out
    assert plan.count("shared by 2 cells") == 4 and f" {trials} trials" in plan
    cli("sweep", sweep)
    found = tune.load("s")
    assert len(cli.runner.jobs) == len(found.trials) == trials
    assert found.summary["lr"].tolist() == [0.2, 0.2, 0.3, 0.3]
    assert (found.summary["acc_mean"] - seed).tolist() == [70, 60, 70, 60]
    assert found.summary["complete"].all() and found.trials["domains"].notna().all()
    assert found.trials["reported"].sum() == 4 * (len(final_seeds) or 2)
    points = found.points
    assert points["val_acc"].tolist() == [70.5, 75.5, 58, 70.5, 58, 75.5]
    assert points["pareto"].tolist() == [True, True, False, True, False, True]
    assert points["domains"].isna().all() and set(points["n"]) == {2}
    assert cli("table", "s", "--points").out.count("search: cell") == 2
    if final_seeds:
        storage = f"sqlite:///{cli('table', 's', '--format', 'optuna').out.strip()}"
        names = optuna.get_all_study_names(storage)
        assert names == ["cell 0 method=sequential across domains", "cell 2 method=er across domains"]
        study = optuna.load_study(study_name=names[1], storage=storage)
        assert len(study.trials[0].user_attrs["trial_ids"]) == 4


def test_halving_promotes_by_the_mean(out, runner):
    found = tune.sweep(shared(trial=DOMAINS | {"steps": 6}, halving={"min_steps": 2}))
    assert [job.config.lr for job in runner.jobs if job.config.steps == 6] == [0.2, 0.2]
    assert found.summary[["n", "acc_mean"]].values.tolist() == [[1, 70], [1, 60]]


def test_a_failure_in_one_cell_leaves_the_point_without_a_score_until_it_is_put_right(out, runner):
    def broken(job):
        fails = job.config.lr == 0.2 and list(job.config.domains) == SECOND
        return scripted(job, status="failed") if fails else from_table(job)

    runner.trial = broken
    found = tune.sweep(shared())
    assert found.summary["lr"].tolist() == [0.1, 0.1]
    assert found.points[["status", "n"]].values.tolist()[1] == ["failed", 0]
    runner.trial = from_table
    assert tune.sweep(shared()).summary["lr"].tolist() == [0.2, 0.2]
    assert len(runner.jobs) == 7


def test_restarts_workers_and_a_raised_budget_change_no_point(out, runner):
    def sweep(trials):
        space = {"lr": {"low": 0.1, "high": 1}}
        return shared(space=space, sampler="nsga2", batch=2, trials=trials, final_seeds=[3])

    runner.trial = lambda job: scored(
        job, val_acc=job.config.lr * (1 if job.config.domains[0] == FIRST[0] else -3)
    )
    whole = tune.sweep(sweep(5), out="other")
    assert set(whole.summary["lr"]) == {whole.points["lr"].min()}
    runner.jobs, runner.workers, runner.interrupt_at = [], 3, 3
    with pytest.raises(KeyboardInterrupt):
        tune.sweep(sweep(3))
    tune.sweep(sweep(3))
    assert tune.sweep(sweep(5)).points.equals(whole.points)
    assert sum(job.seed == 0 for job in runner.jobs) == 10


def test_cancelling_one_cell_cancels_its_group(out, runner):
    store = Store(out)

    def cancelling(job):
        cancel_cell(store.sweep("s"), 1)
        return from_table(job)

    runner.trial = cancelling
    tune.sweep(shared(["sequential", "er"], final_seeds=[3]))
    assert read_results(store, "s").summary["complete"].tolist() == [False, False, True, True]
    status = StatusReader(store, "s").status()
    assert (status.cancelled, status.later) == ([0, 1], 0)


def test_shared_and_separate_searches_stay_apart_in_one_table(out, runner):
    tune.sweep(shared(across=[]), name="separate")
    tune.sweep(shared())
    assert len(runner.jobs) == 6
    both = tune.load(["separate", "s"])
    assert both.summary["lr"].tolist() == [0.1, 0.3, 0.2, 0.2]
    assert both.points["cell"].tolist() == [0] * 3 + [1] * 3 + [2] * 3


@pytest.mark.parametrize(
    ("overrides", "groups"),
    [
        (["grid.method=[joint, er]"], [(0,), (1, 2)]),
        (["grid.shots=[1, 2]"], [(0, 2), (1, 3)]),
        (["grid.shots=[1, 2]", "search.across=shots,domains"], [(0, 1, 2, 3)]),
        (["variants={a: {}, b: {search: {across: []}}}"], [(0, 1), (2,), (3,)]),
        (["~grid.domains", f"variants={{a: {{}}, b: {{domains: {SECOND}}}}}"], [(0, 1)]),
        (
            ["search.space.method=[er, block-lr]", "~grid.method", "grid.method.blocks=[1, 2]"],
            [(0, 2), (1, 3)],
        ),
    ],
)
def test_which_cells_share(overrides, groups):
    cells = make_plan(open_sweep(shared(), overrides), None).cells
    assert list(dict.fromkeys(cell.group for cell in cells)) == groups


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["search.across=domain"], "'domain' tells no .* Did you mean 'domains'"),
        (["search.across=[domains, method]"], "'method' tells no"),
        (["search.across=lr"], "lr is in the space"),
        (["search.across=protocol"], "cannot be averaged"),
        (["search.across=3"], "should be a list"),
        (["search.across=method", "method=er,ewc", "search.space.method.strength=[1, 2]"], "cannot share"),
        (["search.across=steps", "steps=4,8", "search.halving={min_steps: 2}"], "cannot share"),
    ],
)
def test_refusals(overrides, message):
    with pytest.raises(SweepError, match=message) as caught:
        make_plan(open_sweep(shared(), overrides), None)
    assert caught.value.override == overrides[0]

"""Which points a search proposes."""

import itertools
import math
import statistics

import numpy as np
import optuna
import pytest

import tune
from tests.tune.search.landscapes import LR, hill, scored, search_of
from tests.tune.sweeps import DOMAINS, scripted
from tune.search.samplers import Sampler
from tune.spec.search import Search
from tune.spec.space import Range

pytestmark = pytest.mark.slow

MIXED = {"lr": LR, "steps": {"low": 1, "high": 40}, "heads": ["per_domain", "shared"]}
SEARCHES = {
    "tpe": {"sampler": "tpe"},
    "tpe-pareto": {"sampler": "tpe", "maximize": ["val_acc", "val_bwt"]},
    "random": {"sampler": "random"},
    "nsga2": {"sampler": "nsga2", "maximize": ["val_acc", "val_bwt"]},
}
every_sampler = pytest.mark.parametrize("options", SEARCHES.values(), ids=SEARCHES)


def tables_in(out):
    return [(out / f"sweeps/s/{name}.csv").read_text() for name in ("points", "trials", "summary")]


@every_sampler
def test_the_number_of_workers_changes_nothing(out, runner, options):
    sweep = search_of(MIXED, seeds=2, sections={"grid": {"method": ["sequential", "er"]}}, **options)
    for runner.workers in (1, 4, 50):
        tune.sweep(sweep, out / str(runner.workers))
    assert tables_in(out / "1") == tables_in(out / "4") == tables_in(out / "50")
    assert len(runner.jobs) == 3 * 2 * 20 * 2
    assert max(runner.busy) > 4


@pytest.mark.parametrize(
    ("sampler", "manifest"), [*((name, "kept") for name in SEARCHES), ("tpe", "lost"), ("nsga2", "lost")]
)
def test_restarts_change_nothing_and_run_nothing_twice(out, runner, sampler, manifest):
    sweep = search_of(MIXED, seeds=2, final_seeds=[7, 8], **SEARCHES[sampler])
    tune.sweep(sweep, out / "unbroken")
    runner.jobs.clear()
    runner.workers = 3
    for runner.interrupt_at in (3, 8, 24, 27, 35, 40, 41):
        with pytest.raises(KeyboardInterrupt):
            tune.sweep(sweep, out / "broken")
        assert not tune.load("s", out / "broken").summary["complete"].any()
        if manifest == "lost":
            (out / "broken/sweeps/s/manifest.json").unlink()
    tune.sweep(sweep, out / "broken")
    assert tables_in(out / "broken") == tables_in(out / "unbroken")
    assert len(runner.jobs) == 42


@every_sampler
def test_raising_trials_continues_the_search(out, runner, options):
    tune.sweep(search_of(MIXED, trials=23, **options), out / "at once")
    runner.jobs.clear()
    for trials in (5, 13, 14, 20, 9, 23):
        assert len(tune.sweep(search_of(MIXED, trials=trials, **options), out / "raised").points) == trials
    assert tables_in(out / "raised") == tables_in(out / "at once")
    assert len(runner.jobs) == 23


def test_the_seed_decides_the_points(out, runner):
    first, second = (set(tune.sweep(search_of(trials=4, seed=seed)).points["lr"]) for seed in (0, 1))
    assert len(first | second) == 8


def test_a_stored_search_keeps_its_points_under_another_optuna(out, runner, monkeypatch):
    before = tune.sweep(search_of(trials=14)).points["lr"].tolist()
    monkeypatch.setattr("tune.search.samplers.RandomSampler", lambda _: optuna.samplers.RandomSampler(1))
    monkeypatch.setattr("tune.search.samplers.TPE_STARTUP", 3)
    assert tune.sweep(search_of(trials=15)).points["lr"].tolist()[:14] == before
    assert len(runner.jobs) == 15


def test_more_seeds_give_the_points_of_a_fresh_search(out, runner):
    runner.trial = lambda job: scored(
        job, val_acc=50 - abs(math.log10(job.config.lr) + 1 + 4 * job.seed) ** 2
    )
    one = tune.sweep(search_of(seeds=1), out / "grown").points["lr"].tolist()
    two = tune.sweep(search_of(seeds=2), out / "grown").points["lr"].tolist()
    tune.sweep(search_of(seeds=2), out / "fresh")
    assert tables_in(out / "grown") == tables_in(out / "fresh")
    assert one[:12] == two[:12] and one[12:] != two[12:]


@every_sampler
def test_test_figures_have_no_say(out, runner, options):
    def other(job):
        result = hill(job)
        result.metrics.update(acc=job.config.lr, bwt=-job.config.lr, learning_acc=job.config.steps)
        return result

    first = tune.sweep(search_of(MIXED, **options), out / "a")
    runner.trial = other
    second = tune.sweep(search_of(MIXED, **options), out / "b")
    assert first.points.equals(second.points)
    assert first.summary["acc_mean"][0] != second.summary["acc_mean"][0]


@pytest.mark.parametrize("sampler", ["tpe", "random", "nsga2", "grid"])
def test_a_small_space_is_spent_once_by_many_workers(cli, sampler):
    cli.runner.workers = 16
    space = {"lr": [1e-2, 1e-3, 1e-4], "steps": {"low": 1, "high": 6}}
    assert cli("sweep", search_of(space, sampler=sampler, trials=100)).code == 0
    ran = sorted((job.config.lr, job.config.steps) for job in cli.runner.jobs)
    assert ran == sorted(itertools.product(space["lr"], range(1, 7)))
    assert tune.load("s").summary[["lr", "steps", "complete"]].to_numpy().tolist() == [[1e-3, 6, True]]


@pytest.mark.parametrize("sampler", ["tpe", "grid"])
def test_points_that_are_the_same_trial_count_once(out, runner, sampler):
    space = {"method": ["sequential", "er"], "method.memory_tasks": [1, 2, 3]}
    tables = tune.sweep(search_of(space, sampler=sampler))
    assert sorted(tables.points["method"]) == ["er", "er", "er", "sequential"]
    assert tables.summary[["complete", "notes"]].to_numpy().tolist() == [
        [True, "best of 4 points by val_acc"]
    ]


def test_invalid_points_are_skipped_and_the_tables_say_why(out, runner):
    sweep = search_of({"method.blocks": {"low": 1, "high": 4}}, DOMAINS | {"method": "block-lr"})
    for _ in range(2):
        tables = tune.sweep(sweep)
        assert sorted(tables.points["method.blocks"]) == [1, 2, 4]
        assert "invalid points skipped (method.blocks" in tables.summary["notes"][0]
    assert not (out / "sweeps/s/history").exists()


def test_a_grid_runs_in_order_and_owns_up_to_being_cut_short(out, runner):
    space = {"steps": [3, 1], "lr": {"low": 0.1, "high": 0.3, "step": 0.1}}
    cut = tune.sweep(search_of(space, sampler="grid", trials=4))
    assert "only the start of a grid of 6" in cut.summary["notes"][0]
    whole = tune.sweep(search_of(space, sampler="grid"))
    assert list(zip(whole.points["steps"], whole.points["lr"], strict=True)) == list(
        itertools.product([3, 1], [0.1, 0.2, 0.3])
    )
    assert whole.summary["notes"][0] == "best of 6 points by val_acc"


def test_every_kind_of_space(out, runner):
    space = {
        "lr": LR,
        "inner_lr": {"low": 0, "high": 1},  # whole ends, of a setting that is not
        "steps": {"low": 1, "high": 1e4, "log": True},
        "eval_tasks": {"low": 2, "high": 8, "step": 3},
        "first_order": [True, False],
        "domains": {"permutations": DOMAINS["domains"]},
    }
    points = tune.sweep(search_of(space, DOMAINS | {"learner": "anil"}, sampler="random", trials=100)).points
    for values, low, high in [
        (np.log10(points["lr"]), -6, 0),
        (points["inner_lr"], 0, 1),
        (np.log10(points["steps"].astype(int)), 0, 4),
    ]:
        assert low <= values.min() and values.max() <= high
        assert min(np.histogram(values, 4, (low, high))[0]) >= 12  # of 25, give or take 4.3
    assert all(float(f"{lr:.4g}") == lr for lr in points["lr"])
    assert set(points["eval_tasks"]) == {2, 5, 8}
    assert set(points["first_order"]) == {True, False}
    assert len(set(points["domains"])) == 2
    assert [job.config.steps for job in runner.jobs] == points["steps"].tolist()


def cell_search(search, objective):
    """The points that a sampler proposes, without trials or a store."""
    sampler, points, scores = Sampler(search.model_copy(update={"maximize": ("val_acc",)})), [], []
    while len(points) < search.budget:
        points.append(next(draw for draw in sampler.draws(points, scores) if draw not in points))
        scores.append(objective(**points[-1]))
    return points


@pytest.mark.parametrize("sampler", ["tpe", "nsga2"])
def test_guided_samplers_climb_where_random_draws_do_not(sampler):
    space = dict.fromkeys("xyz", Range(low=0, high=1))

    def height(x, y, z):
        return [-math.dist((x, y, z), (0.2, 0.7, 0.4))]

    def late(name):
        searches = [Search(space=space, sampler=name, trials=48, batch=8, seed=seed) for seed in range(5)]
        runs = (cell_search(search, height)[32:] for search in searches)
        return statistics.fmean(-height(**point)[0] for run in runs for point in run)

    assert late(sampler) < 0.8 * late("random")


def test_each_tpe_point_is_what_optuna_proposes_from_the_earlier_batches(out, runner):
    runner.trial = lambda job: scripted(job, status="diverged") if job.config.lr > 0.01 else hill(job)
    runner.workers = 5
    points = tune.sweep(search_of(trials=24, seeds=2, seed=3)).points
    assert set(points["status"][:12]) == {"done", "diverged"}
    space = {"lr": optuna.distributions.FloatDistribution(1e-6, 1, log=True)}
    for number in range(12, 24):
        seed = int(np.random.SeedSequence([3, number, 0]).generate_state(1)[0])
        study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
        for point in points[:number].itertuples():
            study.enqueue_trial({"lr": point.lr})
            trial = study.ask(space)
            if point.point // 4 < number // 4:
                study.tell(trial, point.val_acc if point.status == "done" else 0)
        assert points["lr"][number] == float(f"{study.ask(space).params['lr']:.4g}")


@pytest.mark.parametrize("batch", [2, 7])
def test_nsga2_breeds_each_batch_from_the_best_batch_so_far(batch):
    search = Search(
        space=dict.fromkeys("abcdefgh", Range(low=0, high=1)), sampler="nsga2", trials=5 * batch, batch=batch
    )
    points = cell_search(search, lambda **values: [sum(values.values())])
    for start in range(batch, len(points), batch):
        elite = sorted(points[:start], key=lambda point: sum(point.values()))[-batch:]
        genes = [item for point in points[start : start + batch] for item in point.items()]
        inherited = sum(any(gene in parent.items() for parent in elite) for gene in genes)
        assert inherited > len(genes) / 2  # an eighth mutate


def test_a_cell_does_not_wait_for_anothers_batch(out, runner, monkeypatch):
    def one_straggler(queue, resources, launch):
        slow = queue.take()
        while job := queue.take():
            runner.jobs.append(job)
            queue.finished(job, hill(job))
        assert sum(job.config.method == "er" for job in runner.jobs) == 20
        assert sum(job.config.method == "sequential" for job in runner.jobs) == 11
        queue.finished(slow, hill(slow))
        runner(queue, resources, launch)

    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", one_straggler)
    tables = tune.sweep(search_of(sections={"grid": {"method": ["sequential", "er"]}}))
    assert tables.summary["complete"].all()

"""Ray Tune's searchers as samplers."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import tune
from seqml import InputError
from tests.tune.processes import loaded_by_commands
from tests.tune.search.landscapes import LR, hill, search_of
from tests.tune.sweeps import DOMAINS

pytestmark = pytest.mark.slow

HYPEROPT = "ray.tune.search.hyperopt:HyperOptSearch"
OPTUNA = "ray.tune.search.optuna:OptunaSearch"
SPACE = {
    "lr": LR,
    "steps": {"low": 1, "high": 40},
    "eval_tasks": {"low": 2, "high": 8, "step": 3},
    "domains": {"permutations": DOMAINS["domains"]},
}
OWN = """
import json, random
from ray.tune.search import Searcher
open("imported", "w").close()
class Walker(Searcher):
    '''Draws from the global generator, around the best point so far.'''
    def set_search_properties(self, metric, mode, config, **spec):
        self.points, self.best = {}, (0, 0.1)
        return True
    def suggest(self, trial_id):
        self.points[trial_id] = self.best[1] * random.uniform(0.2, 2)
        return {"lr": self.points[trial_id]}
    def on_trial_complete(self, trial_id, result=None, error=False):
        self.best = max(self.best, (result["val_acc"], self.points[trial_id])) if result else self.best

class Listed(Walker):
    def __init__(self, suggestions, metric, mode):
        super().__init__(metric, mode)
        self.suggestions = list(suggestions)
    def suggest(self, trial_id):
        self.points[trial_id] = self.suggestions.pop(0)
        return self.points[trial_id]
    def on_trial_complete(self, trial_id, result=None, error=False):
        print(json.dumps([self.points[trial_id], self.mode, result, error]), file=open("told", "a"))

class Unseeded(Walker):
    def suggest(self, trial_id):
        return {"lr": random.Random().random()}

class Deaf(Searcher): ...
"""
PLAIN_HYPEROPT = """
import json, sys, ray.tune
from ray.tune.search.hyperopt import HyperOptSearch

searcher = HyperOptSearch(n_initial_points=4, random_state_seed=5)
searcher.set_search_properties("val_acc", "max", {"lr": ray.tune.loguniform(1e-6, 1)})
for batch in (range(4), range(4, 8), range(8, 12)):
    print(*(searcher.suggest(str(n))["lr"] for n in batch))
    for n in batch:
        searcher.on_trial_complete(str(n), json.loads(sys.argv[1])[n])
"""


@pytest.fixture
def own(out):
    Path("own.py").write_text(OWN)


def tables_in(out):
    return [(out / f"sweeps/s/{name}.csv").read_text() for name in ("points", "trials", "summary")]


def test_a_search_is_the_same_after_restarts_and_with_more_workers(out, own, runner):
    searches = {
        "hyperopt": {"sampler": HYPEROPT, "sampler_options": {"n_initial_points": 4}, "space": SPACE},
        "repeats": {
            "sampler": HYPEROPT,
            "sampler_options": {"n_initial_points": 2},
            "space": {"lr": [0.1, 0.01, 0.001], "steps": [1, 2, 3, 4]},
        },
        "pareto": {"sampler": OPTUNA, "maximize": ["val_acc", "val_bwt"], "space": SPACE},
        "global": {"sampler": "own:Walker"},
        "halved": {"sampler": "own:Walker", "seed": 1, "halving": {"min_steps": 1}},
    }
    variants = {name: {"search": search} for name, search in searches.items()}
    sweep = search_of(
        trial=DOMAINS | {"steps": 3}, sections={"variants": variants}, trials=14, final_seeds=[7]
    )
    unbroken = tune.sweep(sweep, out / "unbroken")
    assert unbroken.summary["complete"].all() and len(unbroken.points) == 4 * 14 + 12
    trials, runner.workers = len(runner.jobs), 3
    runner.jobs.clear()
    for runner.interrupt_at in (30, 55):
        with pytest.raises(KeyboardInterrupt):
            tune.sweep(sweep, out / "broken")
    tune.sweep(sweep, out / "broken")
    assert tables_in(out / "broken") == tables_in(out / "unbroken")
    assert len(runner.jobs) == trials

    Path("s.yaml").write_text(json.dumps(sweep))
    Path("imported").unlink()
    commands = (f"{command} --out {out / 'broken'}" for command in ("sweep s.yaml", "table s", "report s"))
    assert "ray" not in loaded_by_commands(*commands) and not Path("imported").exists()
    assert tables_in(out / "broken") == tables_in(out / "unbroken")


def test_the_points_are_those_that_hyperopt_suggests_from_the_earlier_batches(out, runner):
    sweep = search_of(sampler=HYPEROPT, seed=5, trials=12)
    points = tune.sweep(sweep, overrides=["search.sampler_options.n_initial_points=4"]).points
    scores = json.dumps([hill(job).metrics for job in runner.jobs])
    suggested = subprocess.check_output([sys.executable, "-c", PLAIN_HYPEROPT, scores]).split()
    assert points["lr"].tolist() == pytest.approx(list(map(float, suggested)), rel=1e-3)


def test_what_a_searcher_hears_and_what_follows_when_it_has_no_more(own, runner, capfd):
    def trial(job):
        result = hill(job)
        result.metrics["val_forgetting"] = None if job.config.lr == 0.3 else job.config.lr
        return result

    runner.trial = trial
    a, b, c = ({"lr": lr} for lr in (0.1, 0.2, 0.3))
    options = {"suggestions": [a, None, a, b, c, "FINISHED"]}
    sweep = search_of(sampler="own:Listed", sampler_options=options, maximize="-val_forgetting", batch=3)
    assert len(tune.sweep(sweep, overrides=["search.trials=5"]).points) == 5
    assert [job.config.lr for job in runner.jobs[:3]] == [0.1, 0.2, 0.3]
    assert list(map(json.loads, Path("told").read_text().splitlines())) == [
        [a, "min", None, True],
        [a, "min", {"val_forgetting": 0.1}, False],
        [b, "min", {"val_forgetting": 0.2}, False],
        [c, "min", {"val_forgetting": 0.2}, False],
    ]
    assert "own:Listed has nothing new for point 4. It is drawn at random." in capfd.readouterr().err


def test_an_edited_searcher_starts_a_new_search_and_leaves_no_process(own, runner):
    before = psutil.Process().children()
    sweep = search_of(sampler="own:Walker", trials=2)
    assert tune.sweep(sweep).points["lr"].max() < 0.3
    Path("own.py").write_text(OWN.replace("(0.2, 2)", "(3, 4)"))
    assert tune.sweep(sweep).points["lr"].min() >= 0.3
    assert set(psutil.Process().children()) <= set(before)


def test_planning_a_search_does_not_import_ray(out):
    Path("s.yaml").write_text(json.dumps(search_of(sampler=OPTUNA)))
    assert "ray" not in loaded_by_commands("sweep s.yaml --dry-run")


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"sampler": "own:Unseeded"}, "suggests other points each time"),
        ({"sampler": "own:Deaf"}, "has to take search.space"),
        ({"sampler": "ray.tune.search.zoopt:ZOOptSearch", "sampler_options": {"budget": 9}}, "pip install"),
        ({"sampler": "own:Listed", "sampler_options": {"suggestions": [{}]}}, "from search.space.lr"),
        ({"sampler": "own:Listed", "sampler_options": {"suggestions": []}}, "own.py, line 21: IndexError"),
    ],
)
def test_a_searcher_that_does_not_suit_is_refused_before_anything_runs(out, own, runner, search, message):
    with pytest.raises(InputError, match=f"^search.sampler: .*{message}"):
        tune.sweep(search_of(**search))
    assert not runner.jobs and not (out / "sweeps").exists()

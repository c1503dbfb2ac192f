"""Estimates, on a clock that only the trials' work moves."""

import json
import os
import re
import signal
import subprocess
import time
from types import SimpleNamespace

import pytest

from seqml.networks.conv import ConvTrunk
from seqml.networks.fast.lockstep import Lockstep
from seqml.networks.module import ModuleTrunk
from seqml.runtime import pilot
from seqml.runtime.result import Checkpoint
from tests import tiny
from tests.tune.processes import WITHOUT_A_REPORT
from tests.tune.sweeps import DOMAINS, TASKS, run_here, sweep_of
from tune.execution.estimate import pilots
from tune.planning.plan import make_plan
from tune.spec.sweep_file import open_sweep
from tune.storage.store import Store

pytestmark = pytest.mark.slow

SYNTHETIC = [f"synthetic-{name}" for name in ("shapes", "colours", "textures")]
UNITS = {"s": 1, "m": 60, "h": 3600, "bytes": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}
RUNNER = "tune.execution.trial_queue.run_on_ray"
SLEEPER = """
import time
import seqml

class Sleeper(seqml.Protocol):
    class Options(seqml.ProtocolOptions):
        steps: int = 100
        cost: float = 1.0
        scoring: int = 0
        warm_up: int = 0
        label: int = 0

    def steps(self):
        return self.options.steps

    def step(self):
        time.perf_counter.now += self.options.cost + (self.steps_done == 0) * self.options.warm_up
        return 1 / self.options.cost

    def score(self, split):
        time.perf_counter.now += self.options.scoring * self.steps_done / self.options.steps
        return {"gain": self.options.cost}
"""
OWN = {"protocol": "sleeper:Sleeper"}
LONGER = DOMAINS | {"domains": SYNTHETIC, "steps": 40}


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    """An image takes a tenth of a second to pass through a network."""
    clock = Clock()

    def counting(kind, name, images):
        original = getattr(kind, name)

        def counted(self, *arguments, **options):
            clock.now += images(*arguments) / 10
            return original(self, *arguments, **options)

        monkeypatch.setattr(kind, name, counted)

    for trunk in (ConvTrunk, ModuleTrunk):
        counting(trunk, "features", lambda images, *_: len(images))
    counting(Lockstep, "forward", lambda _, task: task.items.shape[:2].numel())
    monkeypatch.setattr(time, "perf_counter", clock)
    monkeypatch.setattr(pilots, "time", SimpleNamespace(monotonic=clock))
    return clock


@pytest.fixture
def workers(cli, clock, out, monkeypatch):
    """Stands in for a Ray with two places. Pilots and trials run one by one in this process."""
    (out.parent / "sleeper.py").write_text(SLEEPER)
    workers = SimpleNamespace(places=2, pilots=[])

    def run(queue, resources, launch):
        if not isinstance(queue, pilots.PilotQueue):
            return run_here(queue, resources, launch)
        while job := queue.take():
            workers.pilots.append(job.config)
            queue.finished(job, pilot.run_pilot(job.config, job.seed, job.datasets))
        return workers.places

    monkeypatch.setattr(RUNNER, run)
    return workers


@pytest.fixture
def estimate(cli, workers):
    """The first amount on each line of totals. `time` is without the 5 seconds that any sweep gets."""

    def estimate(sweep, *options):
        run = cli("sweep", sweep, "--estimate", *options)
        assert run.code == 0, run.out + run.err

        def amount(label):
            text = re.search(rf"^{label}: +(?:about )?(.*?)(?: on | in |, )", run.out, re.MULTILINE)[1]
            return sum(float(number) * UNITS[unit] for number, unit in re.findall(r"([\d.]+) ?(\w+)", text))

        return SimpleNamespace(time=amount("Time") - 5, work=amount("Work"), disk=amount("Disk"), out=run.out)

    return estimate


@pytest.fixture
def spent(cli, clock, workers):
    def spent(sweep):
        began = clock.now
        assert cli("sweep", sweep).code == 0
        return clock.now - began

    return spent


def test_it_prints_the_cost_and_writes_nothing(estimate, out):
    lines = estimate(sweep_of(OWN, grid={"cost": [1, 3]}, seeds=2)).out.splitlines()
    assert [re.sub(r" +[\d.]+ ([kMG]B|bytes)", " SIZE", line) for line in lines] == [
        "s: 2 cells, 4 trials, 0 stored, 4 to run",
        "",
        " Trials  Each alone     Memory  Timed on",
        "      2      5m 00s SIZE  cost=3",
        "      2      1m 40s SIZE  cost=1",
        "",
        "Time:    about 6m 45s on 2 workers (cpu)",
        "Work:    13m 20s in all trials together",
        "Memory: SIZE for the largest trial",
        "Disk: SIZE, and SIZE of checkpoints while it runs",
    ]
    assert not out.exists()


@pytest.mark.parametrize(
    "settings",
    [
        LONGER | {"method": "block-lr", "method.blocks": 2},
        LONGER | {"method": "ewc", "method.fisher_tasks": 10},
        LONGER | {"method": "joint", "steps": 10, "domains": SYNTHETIC[:2], "unseen": SYNTHETIC[2:]},
        LONGER | {"method": "fixfirst", "forward": True},
        TASKS | {"steps": 20, "eval_runs": 5},
        TASKS | {"steps": 100, "labels": "growing", "ways": 3, "inner.adapt": "head", "eval_runs": 5},
        OWN | {"scoring": 7, "warm_up": 20},
    ],
    ids=["block-lr", "ewc", "joint", "fixfirst", "tasks", "growing labels", "a user's protocol"],
)
def test_a_pilot_foretells_the_work_of_its_trial_with_a_part_of_it(cli, estimate, spent, clock, settings):
    assert cli("sweep", sweep_of(settings), "--dry-run").code == 0  # A process rehearses a protocol once.
    clock.now = 0.0
    foretold, piloting = estimate(sweep_of(settings)).work, clock.now
    assert foretold == pytest.approx(spent(sweep_of(settings)), rel=0.05)
    assert piloting < foretold / 3


def test_a_frozen_backbone_embeds_each_image_once(estimate, spent, clock):
    sweep = sweep_of(tiny.on(tiny.RESNET | {"frozen": True}, DOMAINS) | {"steps": 150, "eval_tasks": 100})
    foretold, piloting = estimate(sweep).work, clock.now
    assert foretold == pytest.approx(spent(sweep), rel=0.1)
    assert piloting < foretold / 3


def test_stages_for_which_a_pilot_has_no_time_count_like_the_last(estimate, clock, monkeypatch):
    whole, piloting = estimate(sweep_of(LONGER)), clock.now
    monkeypatch.setattr(pilot, "STAGE_SECONDS", 0)
    cut = estimate(sweep_of(LONGER))
    assert clock.now - piloting < 0.7 * piloting
    assert cut.work == pytest.approx(whole.work, rel=0.01)
    assert ("too slow to time every stage" in cut.out, "too slow" in whole.out) == (True, False)


@pytest.mark.parametrize("settings", [LONGER, TASKS | {"steps": 40}], ids=["domains", "tasks"])
def test_a_trial_that_diverges_counts_in_full(estimate, settings):
    sound = estimate(sweep_of(settings)).work
    assert estimate(sweep_of(settings | {"lr": 1e38})).work == pytest.approx(sound, rel=0.02)


def test_rates_seeds_lengths_and_orders_need_no_pilots_of_their_own(estimate, workers):
    grid = {"domains": {"permutations": SYNTHETIC}, "lr": [0.1, 0.2], "steps": [9, 3]}
    estimate(sweep_of(DOMAINS, grid=grid | {"method": ["sequential", "er"]}, seeds=2))
    assert sorted((config.method, config.steps) for config in workers.pilots) == [
        ("er", 9),
        ("sequential", 9),
    ]


def test_the_time_is_that_of_whole_trials_and_at_least_of_the_longest(estimate, workers):
    assert estimate(sweep_of(OWN, seeds=3)).time == 200
    workers.places = 50
    found = estimate(sweep_of(OWN, grid={"steps": [100, 300]}))
    assert (found.time, found.work, "on 2 workers" in found.out) == (300, 400, True)


def test_stored_trials_and_checkpoints_are_taken_off(cli, estimate, spent, out):
    spent(sweep_of(OWN))
    run = cli("resume", "s", "--estimate")
    assert (run.code, run.out.splitlines()[1]) == (0, "Nothing is left to run.")
    (out.parent / "s.yaml").write_text(json.dumps(sweep := sweep_of(OWN, seeds=3)))
    first, _, third = make_plan(open_sweep("s.yaml"), None).trials[0]
    origin = json.loads((out / "trials" / first.trial_id / "result.json").read_text())["provenance"]
    Store().trial(third.trial_id).save_checkpoint(Checkpoint(b"", 0.75, 1, origin))
    before = {path: path.stat().st_mtime_ns for path in out.rglob("*")}
    assert (estimate(sweep).work, estimate(sweep, "--fresh").work) == (125, 300)
    assert {path: path.stat().st_mtime_ns for path in out.rglob("*")} == before


@pytest.mark.parametrize("keep", ["stages", "none"])
def test_a_stage_that_trials_share_counts_once_in_time_and_on_disk(estimate, spent, out, monkeypatch, keep):
    monkeypatch.setattr("tune.execution.controller.collect_stages", lambda *_: None)
    settings = LONGER | {"steps": 5, "filters": 64}
    sweep = sweep_of(settings, grid={"domains": {"permutations": SYNTHETIC}}, keep=keep)
    found = estimate(sweep)
    assert found.work == pytest.approx(spent(sweep), rel=0.03)
    on_disk = sum(512 * path.stat().st_blocks for path in out.rglob("*"))
    assert found.disk - 800_000 == pytest.approx(on_disk, rel=0.2)  # No report is written here.


def test_stages_that_a_real_run_has_stored_are_taken_off(estimate, spent):
    for settings in (
        TASKS | {"steps": 10},
        TASKS | {"steps": 20},
        DOMAINS | {"steps": 20},
        DOMAINS | {"steps": 20, "unseen": SYNTHETIC[2]},
    ):
        sweep = sweep_of(settings, keep="stages")
        found = estimate(sweep)
        assert found.work == pytest.approx(spent(sweep), rel=0.05)
    assert "that is stored or shared" in found.out


def test_a_search_counts_its_later_trials_as_average_ones_that_wait_for_their_batch(estimate, workers):
    workers.places, space = 50, {"lr": {"low": 0.1, "high": 0.9}}
    search = {"sampler": "nsga2", "trials": 6, "batch": 2, "space": space, "final_seeds": [7]}
    one, found = estimate(sweep_of(LONGER)).work, estimate(sweep_of(LONGER, search=search))
    assert (found.time, found.work) == pytest.approx((4 * one, 7 * one), rel=0.01)


def test_a_shared_search_costs_what_separate_ones_do(estimate):
    search = {"sampler": "nsga2", "trials": 4, "batch": 2, "space": {"lr": {"low": 0.01, "high": 0.09}}}
    sweep = sweep_of(DOMAINS, grid={"steps": [3, 9]}, search=search | {"final_seeds": [7]})
    separate = estimate(sweep).work
    assert estimate(sweep, "search.across=steps").work == pytest.approx(separate)


def test_the_rungs_of_a_search_count_at_their_own_lengths(estimate, spent):
    search = {"trials": 9, "space": {"lr": {"low": 0.01, "high": 0.09}}, "halving": {"min_steps": 3}}
    sweep = sweep_of(DOMAINS | {"steps": 27, "schedule": "cosine"}, search=search | {"final_seeds": [7]})
    assert estimate(sweep).work == pytest.approx(spent(sweep), rel=0.03)


def test_shapes_that_get_no_pilot_in_time_count_as_average_ones(estimate, workers, monkeypatch):
    monkeypatch.setattr(pilots, "STARTING_SECONDS", 0)
    found = estimate(sweep_of(OWN, grid={"label": [1, 2, 3, 4]}))
    assert (len(workers.pilots), found.time, found.work) == (1, 200, 400)
    assert "3 trials had no pilot" in found.out


def test_idle_workers_repeat_a_pilot_and_one_that_hangs_is_ended(cli, workers, clock, monkeypatch):
    def hang(queue, *_):
        jobs = [*iter(queue.take, None)]
        assert len(jobs) == 3
        assert all(map(queue.wants, jobs))
        clock.now += 601
        assert not any(map(queue.wants, jobs))
        for job in jobs:
            queue.withdraw(job)
        assert not queue.remaining()

    monkeypatch.setattr(RUNNER, hang)
    run = cli("sweep", sweep_of(OWN, seeds=3), "--estimate")
    assert run.code == 1
    assert "Left out: 3 trials like the only cell, whose pilot did not end within 10m 00s" in run.out


def test_trials_without_their_data_are_left_out_and_named(cli, workers, monkeypatch):
    monkeypatch.delattr("seqml.data.loading.download")
    grid = {"dataset": ["synthetic-shapes", "omniglot"]}
    run = cli("sweep", sweep_of(TASKS, grid=grid, resources={"time_limit": 1}), "--estimate")
    assert run.code == 1
    assert "Left out: 1 trial whose data is not here. To download it: seqml data fetch omniglot" in run.out
    assert "A trial like dataset=synthetic-shapes may run past resources.time_limit" in run.out


def test_ctrl_c_ends_it_quietly(cli, out):
    cli.runner.trial = lambda job: os.kill(os.getpid(), signal.SIGINT)
    run = cli("sweep", sweep_of(), "--estimate")
    assert (run.code, run.err, out.exists()) == (130, "Interrupted.\n", False)


@pytest.mark.ray
def test_pilots_run_on_a_real_ray_with_a_users_method(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import seqml\n"
        "class Large(seqml.Method):\n"
        "    def end_domain(self): b'x' * (800_000_000 * self.domain)\n"
        "class Broken(seqml.Method):\n"
        "    def end_domain(self): raise ValueError('no')\n"
    )
    sweep = sweep_of(grid={"method": ["mine:Large", "mine:Broken", "er"]}, resources={"gpus": 0}, seeds=2)
    (tmp_path / "s.yaml").write_text(json.dumps(sweep))
    command = [*WITHOUT_A_REPORT, "sweep", "s.yaml", "--estimate"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert run.returncode == 1, run.stderr
    memory = {name: size for size, name in re.findall(r"[\d.]+ ([MG]B)  method=(\S+)", run.stdout)}
    assert memory == {"mine:Large": "GB", "er": "MB"}
    assert re.search(r"^Time: +about .* on [1-4] workers? \(cpu\)$", run.stdout, re.MULTILINE)
    assert "Left out: 2 trials like method=mine:Broken, whose pilot failed: mine.py:5" in run.stdout
    assert not (tmp_path / "runs").exists()

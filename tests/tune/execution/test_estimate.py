"""Estimates, on a clock that counts the images which pass through a network."""

import json
import os
import re
import signal
import subprocess
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pydantic import TypeAdapter

from seqml.data import load
from seqml.data.episodes import Sampler
from seqml.networks.classifier import Classifier
from seqml.networks.conv import ConvTrunk
from seqml.networks.module import ModuleTrunk
from seqml.protocols.resolving import resolve
from seqml.runtime import pilot
from seqml.runtime.result import Checkpoint, Result
from seqml.runtime.timing import StageTiming, Timing, images_reached
from seqml.runtime.trial import run_trial
from tests import tiny
from tests.tune.processes import WITHOUT_A_REPORT
from tests.tune.sweeps import DOMAINS, TASKS, run_here, scripted, sweep_of
from tune.execution.estimate import costs, forecast, pilots
from tune.execution.estimate.costs import trial_cost
from tune.execution.pending import Pending
from tune.planning.plan import make_plan
from tune.records.jobs import Job, Launch
from tune.spec.sweep_file import open_sweep
from tune.storage.store import Store

SYNTHETIC = [f"synthetic-{name}" for name in ("shapes", "colours", "textures", "glyphs")]


@pytest.fixture
def clock(monkeypatch):
    """An image takes a hundredth of a second."""
    clock = SimpleNamespace(now=0.0)

    def counting(kind, name, images):
        original = getattr(kind, name)

        def counted(self, *arguments, **options):
            clock.now += images(*arguments) / 100
            return original(self, *arguments, **options)

        monkeypatch.setattr(kind, name, counted)

    def read():
        clock.now += 1e-7
        return clock.now

    for trunk in (ConvTrunk, ModuleTrunk):
        counting(trunk, "features", lambda images, *_: len(images))
    counting(Classifier, "forward", lambda _, task: task.images.shape[:2].numel())
    monkeypatch.setattr(pilot, "time", SimpleNamespace(perf_counter=read))
    monkeypatch.setattr(pilot, "STEP_SECONDS", 0.5)
    monkeypatch.setattr(costs, "OVERHEAD_SECONDS", 0)
    return clock


def timed(settings):
    config = resolve(settings)
    job = Job("", config, 0, tiny.data_for(config))
    result = pilot.run_pilot(config, 0, job.datasets)
    return job, TypeAdapter(Timing).validate_python(result.scores)


LONGER = tiny.DOMAINS | {"image_size": 8, "steps": 12, "eval_tasks": 20}


@pytest.mark.parametrize(
    "settings",
    [
        LONGER | {"method": "block-lr", "method.blocks": 2},
        LONGER | {"method": "ewc", "method.fisher_tasks": 30, "eval_shots": 1},
        LONGER | {"method": "joint", "steps": 5, "unseen": ["c"]},
        LONGER | {"method": "fixfirst", "forward": True},
        LONGER | {"method": "hat", "trunk_norm": "shared_bn", "bn_eval": "batch"},
        tiny.on(tiny.RESNET | {"frozen": True}, LONGER),
        tiny.TASKS | {"steps": 5, "eval_length": 9},
    ],
    ids=["block-lr", "ewc", "joint", "fixfirst", "no lookup", "frozen", "tasks"],
)
def test_a_pilot_foretells_the_work_of_its_trial_with_a_part_of_it(clock, settings):
    job, timing = timed(settings)
    spent, clock.now = clock.now, 0.0
    result = run_trial(job.config, 0, job.datasets)
    cost = trial_cost(job, timing, 60)
    assert cost.seconds == pytest.approx(clock.now, rel=0.05)
    assert spent < clock.now / 2
    assert 0 < len(result.weights) - cost.weight_bytes < 10_000


def test_an_unseen_set_without_validation_classes_leaves_the_cost_of_the_domains(clock):
    settings = tiny.on(tiny.RESNET | {"frozen": True}, LONGER) | {"forward": True}
    _, timing = timed(settings)

    def fixed(domain, unseen):
        config = resolve(settings | {"domains": [domain], "unseen": unseen})
        datasets = {name: load(name, config.image_size) for name in config.datasets}
        return trial_cost(Job("", config, 0, datasets), timing, 60).fixed

    added = [
        fixed(domain, [f"{SYNTHETIC[2]}[split=0/0/1]"]) - fixed(domain, [])
        for domain in (SYNTHETIC[0], f"{SYNTHETIC[0]}[val=false]")
    ]
    assert added[0] == pytest.approx(added[1])


def test_a_pilot_goes_on_when_it_diverges_and_stops_when_it_is_slow(clock, monkeypatch):
    _, timing = timed(LONGER | {"lr": 1e38, "steps": 2})
    assert (timing.diverged, timing.timed_stages) == (True, 3)
    monkeypatch.setattr(pilot, "LONGEST_SECONDS", 0.1)
    _, timing = timed(LONGER)
    assert (timing.diverged, timing.timed_stages, len(timing.stages)) == (False, 1, 3)


@pytest.mark.parametrize(("rotate", "episodes", "block"), [(False, 3, 1), (True, 12, 1), (True, 5, 4)])
def test_the_images_reached_are_those_of_drawn_episodes(rotate, episodes, block):
    split, rng = tiny.dataset("a", 8).splits["test"], np.random.default_rng(0)
    sampler = Sampler(split, 3, 1, 2, rotate, 3, torch.device("cpu"), torch.float32)
    drawn = [block * len(np.unique(sampler.indices(rng, episodes) // block)) for _ in range(150)]
    assert images_reached(split, rotate, 3, 3, episodes, block) == pytest.approx(np.mean(drawn), rel=0.03)


@pytest.fixture
def workers(cli, monkeypatch):
    """Pilots on two workers, which find that a step takes `filters` seconds, and all else none."""

    def trial(job):
        if not job.pilot:
            return scripted(job)
        count = len(job.config.domains) if job.config.protocol == "domains" else 1
        stages = [StageTiming(job.config.filters, 1, 0, 0, 10**6, 10**6, 0)] * count
        timing = Timing("cpu", "abc", 0, stages, count, 0, 0, 0, 20, 10**9, 0, 10**5, False)
        return Result("", "done", {}, 0, scores=asdict(timing))

    def run(*arguments):
        cli.runner(*arguments)
        return cli.runner.places

    cli.runner.trial, cli.runner.places = trial, 2
    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", run)
    monkeypatch.setattr(costs, "OVERHEAD_SECONDS", 0)
    for name in ("PLANNING_SECONDS", "REPORT_SECONDS", "REPORT_BYTES"):
        monkeypatch.setattr(forecast, name, 0)
    monkeypatch.setattr(pilots.PilotQueue, "start_up", 0)
    return cli.runner


def foreseen(sweep):
    store = Store()
    return forecast.forecast(Pending(make_plan(open_sweep(sweep), None), store, None), store, Launch(), print)


SLOW = DOMAINS | {"filters": 1, "steps": 50}


def test_it_prints_the_cost_and_writes_nothing(cli, workers, out):
    run = cli("sweep", sweep_of(SLOW, grid={"filters": [1, 3]}, seeds=2), "--estimate")
    assert run.code == 0
    assert run.out.splitlines()[:7] == [
        "s: 2 cells, 4 trials, 0 stored, 4 to run",
        "",
        " Trials  Each alone     Memory  Timed on",
        "      2      5m 00s     1.0 GB  filters=3",
        "      2      1m 40s     1.0 GB  filters=1",
        "",
        "Time:    about 8m 20s on 2 workers (cpu)",  # 100 + 100 + 300 s on the worker that was free first
    ]
    assert not out.exists()


def test_rates_seeds_lengths_and_orders_need_no_pilots_of_their_own(workers):
    grid = {
        "domains": {"permutations": SYNTHETIC[:3]},
        "lr": [0.1, 0.2],
        "steps": [3, 9],
        "eval_tasks": [2, 3],
    }
    foreseen(sweep_of(DOMAINS, grid=grid | {"method": ["sequential", "er"]}, seeds=2))
    assert sorted((job.config.method, job.config.steps) for job in workers.jobs) == [
        ("er", 9),
        ("sequential", 9),
    ]


def test_a_few_trials_take_as_long_as_the_longest(workers):
    workers.places = 50
    found = foreseen(sweep_of(SLOW, grid={"filters": [1, 3]}))
    assert (found.places, found.seconds, found.work) == (2, 300, 400)


def test_stored_trials_and_checkpoints_are_taken_off(cli, workers, out):
    cli("sweep", sweep_of(SLOW))
    run = cli("resume", "s", "--estimate")
    assert (run.code, run.out.splitlines()[1], workers.starts) == (0, "Nothing is left to run.", 1)
    sweep = sweep_of(SLOW, seeds=3)
    job = make_plan(open_sweep(sweep), None).trials[0][2]
    Store().trial(job.trial_id).save_checkpoint(Checkpoint(b"", 0.75, 1, scripted(job).provenance))
    before = {path: path.stat().st_mtime_ns for path in out.rglob("*")}
    assert foreseen(sweep).work == 125
    assert {path: path.stat().st_mtime_ns for path in out.rglob("*")} == before


def test_a_stage_that_trials_share_counts_once_in_time_and_on_disk(workers):
    workers.places, grid = 1, {"domains": {"permutations": SYNTHETIC[:3]}}
    found = {keep: foreseen(sweep_of(SLOW, grid=grid, keep=keep)) for keep in ("stages", "final", "none")}
    assert {(each.work, each.saved) for each in found.values()} == {((3 + 6 + 6) * 50, 3 * 50)}
    megabytes = [each.disk_bytes / 1e6 for each in found.values()]
    assert megabytes == pytest.approx([15 + 0.6, 3 + 0.6, 3], abs=0.35)
    assert megabytes[1] - megabytes[2] == pytest.approx(0.6)


def test_a_trial_waits_for_a_beginning_only_if_it_has_no_training_of_its_own(workers):
    found = foreseen(sweep_of(SLOW, grid={"eval_tasks": [2, 3]}))
    assert (found.seconds, found.work) == (100, 100)
    found = foreseen(sweep_of(SLOW, grid={"method": ["er", "ewc"]}))
    assert (found.seconds, found.work) == (100, 200)
    found = foreseen(sweep_of(SLOW, grid={"method": ["er", "ewc"]}, seeds=2))
    assert (found.seconds, found.work) == (150, 300)


def test_stages_that_a_real_run_has_stored_are_taken_off(cli, clock, monkeypatch):
    def pilots_here(queue, *_):
        while job := queue.take():
            queue.finished(job, pilot.run_pilot(job.config, job.seed, job.datasets))
        return 1

    def spent(sweep):
        monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", pilots_here)
        foretold = foreseen(sweep).work
        monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", run_here)
        began = clock.now
        assert cli("sweep", sweep).code == 0
        assert foretold == pytest.approx(clock.now - began, rel=0.05)
        return foretold

    assert spent(sweep_of(TASKS | {"steps": 4})) == pytest.approx(spent(sweep_of(TASKS | {"steps": 8})))
    first = spent(sweep_of(DOMAINS | {"steps": 6}))
    assert spent(sweep_of(DOMAINS | {"steps": 6, "unseen": SYNTHETIC[2]})) < first / 3


def test_a_search_waits_for_its_batches_and_its_later_points_count_as_the_dearest(workers):
    workers.places = 50
    search = {"sampler": "nsga2", "trials": 6, "batch": 2, "space": {"lr": {"low": 0.1, "high": 0.9}}}
    found = foreseen(sweep_of(SLOW, search=search | {"final_seeds": [7]}))
    assert (found.seconds, found.work, found.upper_bound) == (400, 700, True)
    found = foreseen(
        sweep_of(SLOW, search={"sampler": "grid", "space": {"filters": [1, 3]}, "final_seeds": [7]})
    )
    assert (found.seconds, found.work) == (600, 700)


def test_the_rungs_of_a_search_count_at_their_own_lengths(workers):
    search = {"trials": 9, "space": {"lr": {"low": 0.1, "high": 0.9}}, "halving": {"min_steps": 10}}
    found = foreseen(sweep_of(SLOW | {"steps": 90, "schedule": "cosine"}, search=search))
    assert found.work == 2 * (9 * 10 + 3 * 30 + 90)


def test_shapes_that_get_no_pilot_in_time_count_as_average_ones(cli, workers, monkeypatch):
    monkeypatch.setattr(pilots, "MOST_SECONDS", 0)
    workers.places = 1
    run = cli("sweep", sweep_of(SLOW, grid={"meta_batch": [1, 2, 3, 4]}), "--estimate")
    assert (run.code, len(workers.jobs)) == (0, 1)
    assert "3 trials had no pilot" in run.out
    assert "Work:    6m 40s" in run.out
    assert "about 6m 40s on 1 worker" in run.out


def test_idle_workers_repeat_a_pilot_and_one_that_hangs_is_ended(monkeypatch):
    job = Job("a", resolve(TASKS), 0, {})
    shape = pilots.Shape(job, "a", trials=3)
    queue = pilots.PilotQueue([shape], lambda _: 1, print)
    first, *repeats = iter(queue.take, None)
    assert len(repeats) == 2
    assert not any(map(queue.withdraw, [first, *repeats]))
    with monkeypatch.context() as patch:
        patch.setattr(pilots, "CUT_SECONDS", 0)
        assert queue.withdraw(first)
    assert all(map(queue.withdraw, repeats))
    assert (queue.remaining(), shape.fault.startswith("did not end")) == (0, True)


def test_what_cannot_be_timed_is_left_out_and_named(cli, workers, monkeypatch):
    monkeypatch.delattr("seqml.data.loading.download")
    timing = workers.trial
    workers.trial = lambda job: scripted(job, status="failed") if job.config.filters == 2 else timing(job)
    grid = {"filters": [1, 2], "dataset": ["synthetic-shapes", "omniglot"]}
    run = cli("sweep", sweep_of(TASKS, grid=grid, resources={"time_limit": 1}), "--estimate")
    assert run.code == 1
    assert (
        "Left out: 1 trial like filters=2 dataset=synthetic-shapes, whose pilot failed: it broke" in run.out
    )
    assert "Left out: 2 trials whose data is not here. To download it: seqml data fetch omniglot" in run.out
    assert "Work:    2.0s" in run.out
    assert "may run past resources.time_limit" in run.out


def test_ctrl_c_ends_it_quietly(cli, workers, out):
    workers.trial = lambda job: os.kill(os.getpid(), signal.SIGINT)
    run = cli("sweep", sweep_of(), "--estimate")
    assert (run.code, run.err, out.exists()) == (130, "Interrupted.\n", False)


@pytest.mark.ray
@pytest.mark.slow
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

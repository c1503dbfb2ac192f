"""Sweeps whose trials have training in common."""

import os
import signal
from collections import Counter

import psutil
import pytest

import tune
from tests.tune.lab import STEERED, Lab
from tests.tune.processes import alive, eventually
from tests.tune.sweeps import DOMAINS, TASKS, real, scripted, stored, sweep_of
from tune.execution.rerun import compare
from tune.storage.store import Store
from tune.storage.stored_trial import find

A, B, C = (f"synthetic-{name}" for name in ("shapes", "colours", "textures"))


def test_each_beginning_of_all_orders_is_trained_once_and_evaluated_again_for_nothing(steps, out, capsys):
    orders = {"grid": {"domains": {"permutations": [A, B, C]}}}
    assert steps(sweep_of(**orders)) == 2 * (3 + 6 + 6)
    assert steps(sweep_of(DOMAINS | {"eval_shots": 2}, **orders) | {"name": "other"}) == 0
    assert capsys.readouterr().err.count("from stored training") == 3 + 6
    assert steps(sweep_of(grid={"eval_tasks": [1, 2]}, seeds=[5])) == 4


@pytest.mark.parametrize("keep", ["stages", "final", "none"])
def test_a_sweep_shares_within_itself_whatever_it_keeps(steps, out, keep):
    assert steps(sweep_of(TASKS, grid={"steps": [4, 2, 6]}, keep=keep)) == 6
    assert len([*out.glob("stages/*/*")]) == 3 * (keep == "stages")
    assert len([*out.glob("trials/*/weights.safetensors")]) == 3 * (keep != "none")


def test_a_rerun_computes_a_trial_alone_and_finds_nothing_different(steps, out, monkeypatch):
    steps(sweep_of())
    jobs = []
    monkeypatch.setattr("tune.monitoring.tensorboard.TensorBoard.ended", lambda _, job, __: jobs.append(job))
    assert steps(sweep_of(DOMAINS | {"domains": [A, C]})) == 2
    [job] = jobs
    assert stored(out, job.trial_id)["provenance"]["reused"]
    comparison = compare(find(Store(out), job.trial_id), real(job))
    assert (comparison.result, comparison.provenance) == ([], [])


def test_training_of_another_machine_is_not_reused_and_the_sweep_says_so(steps, out, capsys):
    steps(sweep_of(TASKS))
    [path] = out.glob("stages/*/*")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("seqml.runtime.provenance.processor", lambda: "another")
        assert steps(sweep_of(TASKS | {"eval_runs": 1})) == 2
    assert "It comes from another processor" in capsys.readouterr().err
    assert len([*path.parent.iterdir()]) == 2


def taken_at_once(monkeypatch, sweep, describe):
    """What idle workers are given before anything ends, and after those have ended with no stage saved."""
    rounds = []

    def run(queue, resources, launch):
        while jobs := list(iter(queue.take, None)):
            rounds.append([describe(job.config) for job in jobs])
            for job in jobs:
                queue.finished(job, scripted(job))

    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", run)
    tune.sweep(sweep)
    return rounds


def test_siblings_give_way_to_other_work_but_leave_no_worker_idle(out, monkeypatch, no_report):
    sequences = [[A, B, C], [A, B, A], [A, C, B], [B, A, C]]
    [order] = taken_at_once(monkeypatch, sweep_of(grid={"domains": sequences}), lambda c: [*c.domains])
    assert order == [sequences[n] for n in (0, 3, 2, 1)]


def test_a_trial_with_no_training_of_its_own_waits_unless_that_was_in_vain(out, monkeypatch, no_report):
    sweep = sweep_of(grid={"eval_tasks": [1, 2, 3]})
    assert taken_at_once(monkeypatch, sweep, lambda config: config.eval_tasks) == [[1], [2, 3]]


@pytest.mark.ray
@pytest.mark.slow
def test_a_sweep_killed_after_a_shared_beginning_repeats_no_step_and_has_the_bits_of_lone_trials(tmp_path):
    lab = Lab(tmp_path, workers=1)
    trial = STEERED | {"method": "steered:Sharing"}
    lab.write(trial=trial, grid={"domains": [[A, B, C], [A, B, A], [A, C]], "eval_tasks": [4, 2]})
    lab.hold(0)
    with lab.sweep() as process:
        lab.held(process, 1, at=(1 + 2 / 5) / 3)
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGKILL)
    eventually(lambda: not alive(children))
    lab.hold()
    assert lab.run("sweep", "s.yaml").code == 0
    assert lab.steps() == Counter({(0, d, step): (1, 2, 2)[d] for d in range(3) for step in range(4)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tune.execution.stage_cache.places", lambda *_: {})
        lab.assert_equal_to_an_unbroken_run()


def test_training_on_other_fast_paths_is_another_setup_and_makes_nothing_stale(steps, monkeypatch):
    wide = TASKS | {"filters": 32}
    monkeypatch.setattr("seqml.networks.conv.fast_cpu", lambda *_: None)
    steps(sweep_of(wide))
    monkeypatch.setattr("seqml.networks.conv.fast_cpu", lambda *_: "AVX2")
    assert steps(sweep_of(wide)) == 0
    assert steps(sweep_of(wide | {"eval_runs": 1})) == 2

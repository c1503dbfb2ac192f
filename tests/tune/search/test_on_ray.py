"""A search by the real command, on a real Ray, with real trials."""

import json
import os
import re
import signal
import subprocess

import psutil
import pytest

import tune
from tests.tune.lab import HELD_AT, STEERED, Lab
from tests.tune.processes import WITHOUT_A_REPORT, alive, eventually
from tests.tune.search.landscapes import search_of
from tests.tune.sweeps import TASKS, real, stored

pytestmark = [pytest.mark.ray, pytest.mark.slow]


def test_ray_takes_up_a_search_and_ends_it_as_one_worker_would(out, runner):
    space = {"lr": {"low": 1e-4, "high": 0.1, "log": True}, "inner_lr": [0.1, 0.01, 1e38]}
    options = {"trials": 18, "batch": 5, "final_seeds": [9], "sections": {"resources": {"gpus": 0}}}
    sweep = search_of(space, TASKS, seeds=2, **options)
    runner.trial = real
    expected = tune.sweep(sweep, out.parent / "one worker")
    runner.interrupt_at = len(runner.jobs) + 7
    with pytest.raises(KeyboardInterrupt):
        tune.sweep(sweep)

    (out.parent / "s.yaml").write_text(json.dumps(sweep))
    command = [*WITHOUT_A_REPORT, "sweep", "s.yaml"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert run.returncode == 1, run.stderr
    assert run.stderr.splitlines()[0] == "s: 1 cell, up to 37 trials, 7 stored, up to 30 to run"
    assert re.findall(r"^\[(\d+)/30\] ", run.stderr, re.MULTILINE) == [str(n) for n in range(1, 31)]
    assert len(run.stderr.splitlines()[1:-2]) == 30 + run.stderr.count(" finished, ")
    assert "\x1b" not in run.stdout + run.stderr
    found = tune.load("s")
    assert found.points.equals(expected.points)
    assert found.summary.equals(expected.summary)
    assert (found.points["status"] == "diverged").tolist() == (found.points["inner_lr"] == 1e38).tolist()
    assert found.summary["complete"][0] and found.summary["inner_lr"][0] < 1
    assert len(found.trials) == len(list(out.rglob("result.json"))) == 37
    for trial_id in found.trials.query("status == 'done'")["trial_id"]:
        for name in ("scores.json", "weights.safetensors"):
            path = f"trials/{trial_id}/{name}"
            assert (out / path).read_bytes() == (out.parent / "one worker" / path).read_bytes()


def test_a_kill_in_the_middle_of_a_rung_changes_no_bit_and_repeats_no_step(tmp_path):
    search = {"space": {"lr": [1e-4, 1e-3, 1e-2, 0.1]}, "halving": {"min_steps": 2, "factor": 2}}
    (tmp_path / "unbroken").mkdir()
    lab, unbroken = Lab(tmp_path, workers=1), Lab(tmp_path / "unbroken")
    for each in (lab, unbroken):
        each.write(trial=STEERED | {"steps": 8}, seeds=2, search=search)
    lab.hold(1)  # at its third step in a domain, which the first rung does not have
    with lab.sweep() as process:
        lab.held(process, 1)
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGKILL)
        eventually(lambda: not alive(children))
    assert lab.tables().summary["notes"][0] == "searching: 0 of 2 points at 4 steps"
    assert lab.tables().trials["status"].tolist() == ["done"] * 9 + ["pending"] * 3
    lab.hold()
    assert lab.sweep_here().points.equals(unbroken.sweep_here().points)
    assert stored(lab.store.root, lab.ids()[9])["provenance"]["resumed"] == [{"at": HELD_AT}]
    assert lab.steps() == unbroken.steps()
    assert lab.steps()[1, 1, 0] == 4 + 2 + 1
    lab.assert_equal_to_an_unbroken_run()

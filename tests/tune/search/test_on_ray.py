"""A search by the real command, on a real Ray, with real trials."""

import json
import re
import subprocess

import pytest

import tune
from tests.tune.processes import WITHOUT_A_REPORT
from tests.tune.search.landscapes import search_of
from tests.tune.sweeps import TASKS, real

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

"""The real command, on a real Ray."""

import json
import signal
import subprocess
import sys

import pandas as pd
import psutil
import pytest

import seqml
from tests.tune.lab import STEERED, Lab
from tests.tune.sweeps import DOMAINS, TASKS, stored

pytestmark = pytest.mark.ray


def command(out, sweep):
    (out.parent / "s.yaml").write_text(json.dumps(sweep | {"resources": {"gpus": 0}}))
    return [sys.executable, "-m", "tune", "sweep", "s.yaml"]


def test_a_sweep_stores_the_same_bits_as_train(out):
    variants = {
        "tasks": TASKS,
        "domains": DOMAINS | {"method": {"name": "block-lr", "blocks": 2}},
        "diverges": TASKS | {"inner_lr": 1e38},
    }
    run = subprocess.run(
        command(out, {"variants": variants, "seeds": 2}), capture_output=True, text=True, timeout=300
    )
    assert run.returncode == 1, run.stderr
    assert run.stderr.splitlines()[0] == "s: 3 cells, 6 trials, 0 stored, 6 to run"
    assert [line[:5] for line in run.stderr.splitlines()[1:-2]] == [f"[{n}/6]" for n in range(1, 7)]
    assert "\x1b" not in run.stdout + run.stderr
    trials = pd.read_csv(out / "sweeps/s/trials.csv", dtype={"trial_id": str})
    assert trials["status"].tolist() == ["done"] * 4 + ["diverged"] * 2
    for trial in trials[:4].itertuples():
        result = seqml.train(variants[trial.variant] | {"seed": trial.seed}, device="cpu")
        assert result.trial_id == trial.trial_id
        assert stored(out, trial.trial_id)["metrics"] == result.metrics
        assert stored(out, trial.trial_id, "scores.json") == {"format": 1, **result.scores}
        assert (out / "trials" / trial.trial_id / "weights.safetensors").read_bytes() == result.weights


@pytest.mark.slow
def test_a_trial_past_the_time_limit_fails_and_keeps_its_checkpoint(tmp_path):
    lab = Lab(tmp_path)
    lab.write(trial=STEERED | {"method.fault": "hangs"})
    done = lab.run("sweep", "s.yaml", "resources.time_limit=5s", "resources.gpus=0")
    assert (done.code, "it ran past resources.time_limit (5 s)" in done.err) == (1, True), done.err
    [trial_id] = lab.ids()
    assert "in step\n    time.sleep(3600)" in stored(lab.store.root, trial_id)["traceback"]
    assert lab.store.trial(trial_id).checkpoint().fraction == 0.5


@pytest.mark.slow
def test_sigterm_leaves_tables_and_no_process(out):
    arguments = command(out, {"trial": TASKS, "grid": {"steps": [1, 1_000_000]}})
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("[1/2] done") for line in process.stderr)
            children = psutil.Process(process.pid).children(recursive=True)
            second = subprocess.run(arguments, capture_output=True, text=True, timeout=120)
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(120) == 143
    assert (second.returncode, f"process {process.pid} " in second.stderr) == (2, True)
    assert pd.read_csv(out / "sweeps/s/trials.csv")["status"].tolist() == ["done", "pending"]
    _, alive = psutil.wait_procs(children, timeout=10)
    assert children and not [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]

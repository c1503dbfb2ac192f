"""`log_to`, with a stand-in for W&B, and with the real libraries offline."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

import tune
from tests.tune.sweeps import DOMAINS, scripted, sweep_of
from tune.service import job as service_job
from tune.service.settings import ServiceSettings
from tune.service.submissions import Submissions
from tune.service.validation import check

SWEEP = sweep_of(DOMAINS | {"method": "block-lr", "method.blocks": 2}, seeds=3, log_to="wandb")
CURVES = {"domain": [0, 1], "step": [2, 2], "loss": [1.5, 0.5]}
STAND_IN = """
import json, os, time
Settings = dict

class init:
    def __init__(self, **run):
        while os.environ.get("AWAITS") and not os.path.exists(os.environ["AWAITS"]):
            time.sleep(0.01)
        if os.environ.get("REFUSES") == str(run["config"]["seed"]):
            raise ValueError("no such project")
        self.run, self.summary, self.history = run, {}, []

    def log(self, values, step):
        self.history.append([step, values])

    def finish(self, exit_code):
        with open("runs.jsonl", "a") as file:
            print(json.dumps(vars(self) | {"exit_code": exit_code}), file=file)
"""
READ_MLFLOW = """
import json, mlflow
runs = mlflow.search_runs(experiment_names=["mine"], output_format="list", order_by=["params.seed"])
loss = mlflow.MlflowClient().get_metric_history(runs[0].info.run_id, "train/loss")
print(json.dumps([[run.to_dictionary() for run in runs], [[point.step, point.value] for point in loss]]))
"""


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path, runner):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    variables = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    variables |= {f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "CACHE", "DATA")}
    variables |= {"MLFLOW_TRACKING_URI": (tmp_path / "mlruns").as_uri(), "MLFLOW_ALLOW_FILE_STORE": "true"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    runner.trial = lambda job: replace(
        scripted(job, status=("done", "diverged", "failed")[job.seed]), curves=CURVES
    )


@pytest.fixture
def sent(tmp_path, monkeypatch):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/wandb.py").write_text(STAND_IN)
    monkeypatch.syspath_prepend(tmp_path / "library")
    (path := tmp_path / "runs.jsonl").touch()
    return lambda: [json.loads(line) for line in path.read_text().splitlines()]


def test_each_finished_trial_is_sent_once_to_each_project(out, runner, sent, monkeypatch):
    tune.sweep(SWEEP | {"log_to": [], "seeds": 1})
    trials = tune.sweep(SWEEP).trials
    done, diverged = sent()
    settings = done["run"]["config"]
    assert (settings["method_blocks"], settings["trial_id"]) == (2, trials["trial_id"][0])
    assert (done["summary"]["acc"], done["summary"]["acc_synthetic_colours"]) == (60, 70)
    assert done["history"] == [[2, {"train/loss": 1.5}], [4, {"train/loss": 0.5}]]
    assert (done["run"]["group"], done["exit_code"], diverged["exit_code"]) == ("s", 0, 1)
    runner.trial = scripted
    tune.sweep(SWEEP)
    assert [run["run"]["name"] for run in sent()] == ["seed=0", "seed=1", "seed=2"]
    monkeypatch.setenv("WANDB_PROJECT", "another")
    tune.sweep(SWEEP)
    assert len(sent()) == 6
    assert "wandb" not in sys.modules


def test_a_fault_is_told_once_and_the_next_run_sends_the_rest(cli, sent, monkeypatch):
    cli.runner.trial = scripted
    monkeypatch.setenv("REFUSES", "1")
    run = cli("sweep", SWEEP)
    assert (run.code, run.err.count("no such project"), len(sent())) == (0, 1, 1)
    monkeypatch.delenv("REFUSES")
    cli("sweep", SWEEP)
    assert [run["run"]["name"] for run in sent()] == ["seed=0", "seed=1", "seed=2"]


@pytest.mark.parametrize("has_data", [True, False])
def test_a_server_writes_into_its_store_and_sends_the_rest_when_asked(
    out, runner, sent, monkeypatch, has_data
):
    (data := out.with_name("data")).mkdir()
    settings = ServiceSettings.of(out, data if has_data else None)
    submissions = Submissions(settings)
    monkeypatch.setenv("SEQML_CACHE", settings.cache)
    runner.trial = scripted
    for refused, total in [("1", 1), ("", 3)]:
        monkeypatch.setenv("REFUSES", refused)
        checked = check(settings, json.dumps(SWEEP).encode(), None, (), None, None)
        assert submissions.submit(checked, None, 0).started
        service_job._run(settings, "s", "auto")
        submissions.amend(*submissions.active()[0], stage="ended")
        assert len((out / "runs.jsonl").read_text().splitlines()) == total
    assert not any(data.iterdir())


def test_no_trial_waits_for_a_tracker(out, runner, sent, monkeypatch):
    monkeypatch.setenv("AWAITS", str(out / "sweeps/s/trials.csv"))
    runner.trial = scripted
    tune.sweep(SWEEP)
    assert len(sent()) == 3


def test_a_tracker_that_hangs_is_given_up(cli, sent, monkeypatch):
    monkeypatch.setenv("AWAITS", "never")
    monkeypatch.setattr("tune.monitoring.trackers.PATIENCE_SECONDS", 1)
    cli.runner.trial = scripted
    run = cli("sweep", SWEEP)
    assert (run.code, run.err.count("wandb until the next run: no answer")) == (0, 1)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("log_to=wanb", "Did you mean 'wandb'"),
        ("log_to=mlflow,wandb", "log_to: mlflow needs the extra `mlflow`"),
    ],
)
def test_an_unknown_or_missing_library_is_refused(cli, monkeypatch, override, message):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    run = cli("sweep", SWEEP, override, "--dry-run")
    assert run.code == 2 and message in run.err and f"In the override: {override}" in run.err


@pytest.mark.slow
def test_the_real_libraries_take_the_runs(cli, out, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "mine")
    assert "Nothing more" not in cli("sweep", SWEEP, "log_to=wandb,mlflow").err
    (out / "sweeps/s/sent.log").unlink()  # as if the sweep had been killed before it could write
    assert "Nothing more" not in cli("sweep", SWEEP, "log_to=mlflow").err
    files = [path.read_bytes() for path in out.parent.glob("wandb/offline-run-*/*.wandb")]
    assert len(files) == 2 and all(b"method_blocks" in file and b"train/loss" in file for file in files)
    assert sum(b"acc_synthetic_colours" in file for file in files) == 1
    (done, diverged), loss = json.loads(subprocess.check_output([sys.executable, "-c", READ_MLFLOW]))
    assert (done["info"]["status"], diverged["info"]["status"]) == ("FINISHED", "FAILED")
    assert (done["data"]["params"]["method_blocks"], done["data"]["metrics"]["acc"]) == ("2", 60)
    assert sorted(loss) == [[2, 1.5], [4, 0.5]]

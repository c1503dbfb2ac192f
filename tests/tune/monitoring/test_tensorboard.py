"""Training curves as a DataFrame, and as TensorBoard's own reader sees them."""

import json
import shutil
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

import seqml
import tune
from seqml.runtime.curve_points import points
from seqml.runtime.result import Result
from seqml.runtime.trial import run_trial
from tests.tune.processes import HEAVY, loaded_by
from tests.tune.sweeps import DOMAINS, TASKS, real, sweep_of
from tune.monitoring.event_file import EventFile

TRIAL = DOMAINS | {"steps": 7}
STEPS = [5, 7, 12, 14]


def shown(folder="runs/sweeps/s/tensorboard", tag="loss"):
    reader = EventMultiplexer(purge_orphaned_data=False).AddRunsFromDirectory(str(folder)).Reload()
    return {run: [(each.step, each.value) for each in reader.Scalars(run, tag)] for run in reader.Runs()}


def test_the_frame_and_tensorboard_have_the_stored_curves(out, runner):
    runner.trial = real
    variants = {"a/b": TRIAL | {"lr": 0.01}, "tasks": TASKS, "untrained": TASKS | {"init": "random"}}
    variants["untrained"] = {k: v for k, v in variants["untrained"].items() if k not in ("steps", "length")}
    del variants["untrained"]["meta_batch"]
    tune.sweep({"name": "s", "variants": variants})
    curves, result = tune.load("s").curves, seqml.train(variants["a/b"], device="cpu")
    own, tasks = (curves[curves["variant"] == name] for name in ("a/b", "tasks"))
    assert len(own) + len(tasks) == len(curves)
    assert own[["lr", "domain", "step"]].to_numpy().tolist() == [[0.01, d, s] for d in (0, 1) for s in (5, 7)]
    assert (own["total_step"].tolist(), own["loss"].tolist()) == (STEPS, result.curves["loss"])
    assert tasks["domain"].isna().all()
    assert own[result.curves_frame().columns].equals(result.curves_frame())
    assert shown() == {
        f"a_b seed=0 {result.trial_id[:8]}": list(zip(STEPS, result.curves["loss"], strict=True)),
        f"tasks seed=0 {tasks['trial_id'].iloc[0][:8]}": [(2, tasks["loss"].iloc[0])],
    }


def test_what_a_method_reports_gets_columns_and_its_numbers_get_curves(tmp_path):
    curves = {
        "step": [5, 9],
        "loss": [1.0, 2.0],
        "seed": [7, 8],
        "norm": [{"a": 0.5}, None],
        "ids": [[1], "x"],
    }
    table = Result("abcd", "done", {}, 3, curves=curves).curves_frame()
    assert table.iloc[0][["seed", "own_seed", "norm.a", "ids"]].tolist() == [3, 7, 0.5, [1]]
    EventFile(tmp_path).set(points(curves))
    assert shown(tmp_path, "norm.a") == {".": [(5, 0.5)]}
    empty = Result("abcd", "done", {}, 3).curves_frame()
    assert (len(empty), list(empty)) == (0, ["trial_id", "seed", "domain", "step", "total_step", "loss"])


def test_points_show_live_and_once_after_a_resume(out, no_report, monkeypatch):
    seen = []

    def run(queue, resources, launch):
        def logged(new):
            queue.logged(job, new)
            seen.extend([step for step, _ in curve] for curve in shown().values())
            if len(seen) == 2:
                raise KeyboardInterrupt

        job = queue.take()
        queue.finished(job, run_trial(job.config, job.seed, job.datasets, logged=logged))

    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", run)
    with pytest.raises(KeyboardInterrupt):
        tune.sweep(sweep_of(TRIAL))
    losses = tune.sweep(sweep_of(TRIAL)).curves["loss"]
    assert seen == [STEPS[:length] for length in (1, 2, 2, 2, 3, 4)]
    assert list(shown().values()) == [list(zip(STEPS, losses, strict=True))]


def test_a_file_that_is_cut_short_or_has_other_figures_is_replaced(tmp_path):
    EventFile(tmp_path).set(points({"step": [1, 2], "loss": [1.0, 2.0]}))
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-3])
    EventFile(tmp_path).extend(points({"step": [1, 2, 3], "loss": [1.0, 2.0, 3.0]}))
    assert shown(tmp_path) == {".": [(1, 1.0), (2, 2.0), (3, 3.0)]}
    EventFile(tmp_path).set(points({"step": [1, 2], "loss": [1.0, 4.0]}))
    assert shown(tmp_path) == {".": [(1, 1.0), (2, 4.0)]}


def test_stored_trials_are_added_without_torch_and_dropped_ones_go(out, runner):
    runner.trial = real
    tune.sweep(sweep_of(seeds=2))
    first, _ = sorted(both := shown())
    tune.sweep(sweep_of(seeds=1))
    assert list(shown()) == [first]
    shutil.rmtree(out / "sweeps/s/tensorboard")
    Path("s.yaml").write_text(json.dumps(sweep_of(seeds=2)))
    program = "import tune, tune.execution.controller as c; c.write_report = lambda *_, **__: 0; "
    assert not loaded_by("-c", program + "tune.sweep('s.yaml')") & HEAVY
    assert shown() == both

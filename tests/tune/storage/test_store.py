"""What is run again, what is kept, and how sweeps share a store."""

import errno
import json
import os
import shutil
import threading

import pytest

import tune
from seqml.errors import InputError
from tests.tune.sweeps import DOMAINS, scripted, stored, sweep_of
from tune.records.jobs import Resources
from tune.storage import files
from tune.storage.store import Store

SWEEP = sweep_of(grid={"lr": [0.1, 0.2]}, seeds=2)


def ran(runner):
    jobs, runner.jobs = runner.jobs, []
    return sorted((job.config.lr, job.seed) for job in jobs)


def test_a_stored_sweep_starts_no_runner(out, runner):
    first = tune.sweep(SWEEP | {"resources": {"cpus": 2}})
    assert runner.resources == Resources(cpus=2)
    second = tune.sweep(SWEEP | {"resources": {"cpus": 2}})
    assert (runner.starts, len(runner.jobs)) == (1, 4)
    assert first.trials.equals(second.trials)
    assert not (out / "sweeps/s/history").exists()


def test_only_new_and_failed_trials_run(out, runner):
    statuses = {(0.1, 0): "failed", (0.2, 1): "diverged"}
    runner.trial = lambda job: scripted(job, status=statuses.get((job.config.lr, job.seed), "done"))
    before = tune.sweep(SWEEP)
    tables = (out / "sweeps/s/summary.csv").read_text()
    ran(runner)
    runner.trial = scripted
    after = tune.sweep(SWEEP, overrides=["grid.lr=[0.1, 0.2, 0.3]", "seeds=3"])
    assert ran(runner) == [(0.1, 0), (0.1, 2), (0.2, 2), (0.3, 0), (0.3, 1), (0.3, 2)]
    assert after.summary["n"].tolist() == [3, 2, 3]
    assert stored(out, before.trials["trial_id"][0], "superseded/1/result.json")["status"] == "failed"
    assert (out / "sweeps/s/history/1/summary.csv").read_text() == tables
    assert len(json.loads((out / "sweeps/s/history/1/manifest.json").read_text())["cells"]) == 2


def test_the_saved_sweep_file_runs_the_same_sweep(out, runner):
    sweep = SWEEP | {
        "variants": {"1.0": {"method": {"name": "block-lr", "blocks": 2}}},
        "baseline": {"lr": 0.1},
    }
    first = tune.sweep(sweep, overrides=["seeds=[7]"], name="other")
    assert tune.sweep(out / "sweeps/other/sweep.yaml").trials.equals(first.trials)
    assert runner.starts == 1
    assert json.loads((out / "sweeps/other/manifest.json").read_text())["baseline"] == {"lr": 0.1}


def test_results_of_other_code(out, runner):
    runner.trial = lambda job: scripted(job, code="older", edits="older")
    trial_id = tune.sweep(SWEEP).trials["trial_id"][0]
    ran(runner)
    runner.trial = scripted
    with pytest.raises(InputError, match=r"4 trials .* --stale reuse .* --stale rerun"):
        tune.sweep(SWEEP)
    reused = tune.sweep(SWEEP | {"seeds": 3}, stale="reuse")
    assert ran(runner) == [(0.1, 2), (0.2, 2)]
    assert reused.summary["notes"].tolist() == ["mixed code"] * 2
    assert tune.sweep(SWEEP | {"seeds": 3}, stale="rerun").summary["notes"].isna().all()
    assert ran(runner) == [(0.1, 0), (0.1, 1), (0.2, 0), (0.2, 1)]
    assert stored(out, trial_id, "superseded/1/result.json")["provenance"]["code"] == "older"
    assert (out / "trials" / trial_id / "superseded/1/weights.safetensors").read_bytes() == b"weights"
    assert "mixed code" in (out / "sweeps/s/history/2/summary.csv").read_text()


def test_a_truncated_result_is_run_again_and_kept(out, runner):
    path = out / "trials" / tune.sweep(SWEEP).trials["trial_id"][0] / "result.json"
    ran(runner)
    path.write_bytes(path.read_bytes()[:50])
    assert tune.load("s").trials["status"][0] == "missing"
    assert tune.sweep(SWEEP).summary["complete"].all()
    assert ran(runner) == [(0.1, 0)]
    assert (path.parent / "superseded/1/result.json").stat().st_size == 50


@pytest.mark.parametrize("pattern", ["trials/*/result.json", "sweeps/s/manifest.json"])
def test_a_newer_format_is_refused_and_left_alone(out, runner, pattern):
    tune.sweep(SWEEP)
    path = next(out.glob(pattern))
    path.write_text('{"format": 2}')
    for action in (lambda: tune.sweep(SWEEP), lambda: tune.load("s")):
        with pytest.raises(InputError, match=r"store format 2.*Upgrade seqml"):
            action()
    assert path.read_text() == '{"format": 2}'


def test_a_full_disk_loses_nothing(out, runner, monkeypatch):
    runner.trial = lambda job: scripted(job, code="older", edits="older")
    before = tune.sweep(SWEEP)
    write = files.write

    def no_room(path, content):
        if path.name == "result.json":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, content)

    runner.trial = scripted
    with monkeypatch.context() as patch:
        patch.setattr(files, "write", no_room)
        with pytest.raises(InputError, match="No space left"):
            tune.sweep(SWEEP, stale="rerun")
    assert tune.load("s").trials.equals(before.trials)
    assert len(list(out.glob("trials/*/weights.safetensors"))) == 4
    assert "older" not in set(tune.sweep(SWEEP, stale="rerun").trials["code"])


def test_an_unwritable_folder(out, runner):
    out.write_text("a file")
    with pytest.raises(InputError, match=r"Cannot write to .*runs"):
        tune.sweep(SWEEP)
    assert runner.starts == 0


def test_a_second_controller_is_refused_and_told_of_the_first(out, runner):
    with (
        Store().sweep("s").locked(),
        pytest.raises(InputError, match=f"already running .process {os.getpid()} "),
    ):
        tune.sweep(SWEEP)
    assert tune.sweep(SWEEP).summary["complete"].all()


def test_two_sweeps_at_once_run_no_trial_twice(out, runner):
    both_running = threading.Barrier(2, timeout=60)

    def trial(job):
        both_running.wait()
        return scripted(job)

    runner.trial = trial
    other = threading.Thread(target=tune.sweep, args=(SWEEP | {"name": "other"},))
    other.start()
    mine = tune.sweep(SWEEP)
    other.join()
    assert ran(runner) == [(0.1, 0), (0.1, 1), (0.2, 0), (0.2, 1)]
    assert mine.summary["complete"].all()
    assert (out / "sweeps/s/trials.csv").read_text() == (out / "sweeps/other/trials.csv").read_text()


def test_a_trial_that_its_holder_gives_up_is_taken_over(out, runner, monkeypatch):
    trial_id = tune.sweep(sweep_of(), out="elsewhere").trials["trial_id"][0]
    lock = Store().trial(trial_id).lock()
    monkeypatch.setattr("tune.monitoring.progress.Progress.waiting", lambda _: lock.release())
    assert tune.sweep(sweep_of()).trials["status"].tolist() == ["done"]
    assert not lock.is_locked


def test_a_moved_store_opens_without_its_data(out, runner, tmp_path, monkeypatch):
    before = tune.sweep(SWEEP)
    shutil.move(out, tmp_path / "laptop")
    monkeypatch.delattr("seqml.data.load")
    monkeypatch.setenv("SEQML_OUT", str(tmp_path / "laptop"))
    assert tune.load("s").summary.equals(before.summary)


def test_two_names_for_the_same_pixels_run_once(out, runner):
    from seqml.data import load

    pixels = load("synthetic-shapes", DOMAINS["image_size"])
    tables = tune.sweep(sweep_of(grid={"domains": [["a"], ["b"]]}), data={"a": pixels, "b": pixels})
    assert len(runner.jobs) == 1
    assert tables.summary["n"].tolist() == [1, 1]

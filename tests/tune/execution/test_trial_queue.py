"""What the controller makes of checkpoints, failures and options. A stand-in runner takes Ray's place."""

import errno
import json
import os
import subprocess
from dataclasses import replace

import pytest

import tune
from seqml.errors import InputError
from seqml.runtime.result import Checkpoint
from seqml.runtime.seal import edits
from tests.tune.lab import PLACES, Lab, cut_short, once_each
from tests.tune.processes import SEQML
from tests.tune.sweeps import scripted, sweep_of
from tune.execution.fail_fast import FEWEST
from tune.storage.store import Store


def one_attempt(monkeypatch, status, save=None):
    """Run a sweep of one trial. Gives the checkpoint that it was to go on from."""
    offered = []

    def run(queue, resources, launch):
        job = queue.take()
        offered.append(queue.checkpoint(job))
        if save:
            queue.saved(job, save)
        if status:
            queue.finished(job, scripted(job, status=status))

    monkeypatch.setattr("tune.execution.trial_queue.run_on_ray", run)
    tune.sweep(sweep_of())
    return offered[0]


def halfway(revisions=None):
    return Checkpoint(b"state", 0.5, 7.0, {"revisions": revisions or {}, "edits": edits()})


def test_a_failure_keeps_its_checkpoint_until_that_has_led_nowhere(out, monkeypatch):
    assert one_attempt(monkeypatch, "failed", halfway()) is None
    assert one_attempt(monkeypatch, "failed") == halfway()
    assert one_attempt(monkeypatch, "done", halfway()) is None
    assert not list(out.glob("trials/*/checkpoint"))


@pytest.mark.parametrize(
    ("reason", "spoil"),
    [
        ("it is damaged", cut_short),
        ("it is damaged", lambda path: path.write_bytes(b"")),
        ("it is damaged", lambda path: path.write_bytes(path.read_bytes().replace(b"state", b"stale"))),
        (
            "other seqml code made it (sampling had revision 9, from a newer seqml)",
            lambda path: Store().trial(path.parent.name).save_checkpoint(halfway({"sampling": 9})),
        ),
    ],
)
def test_a_checkpoint_that_cannot_be_trusted_is_not_used(out, monkeypatch, capsys, reason, spoil):
    one_attempt(monkeypatch, None, halfway())
    spoil(*out.glob("trials/*/checkpoint"))
    assert one_attempt(monkeypatch, "done") is None
    assert f"starts afresh, without its checkpoint: {reason}" in capsys.readouterr().err


@pytest.mark.parametrize(
    "change",
    [{"sizes": 3}, {"sizes": {"scores.json": "9"}}, {"provenance": None}, {"metrics": []}, {"status": 1}],
)
def test_a_result_of_the_wrong_shape_counts_as_damaged(out, runner, change):
    tune.sweep(sweep_of())
    [path] = out.glob("trials/*/result.json")
    unchecked = {k: v for k, v in json.loads(path.read_text()).items() if k not in ("checksum", "sha256")}
    path.write_text(json.dumps(unchecked | change))
    assert tune.sweep(sweep_of()).trials["status"].tolist() == ["done"]
    assert len(runner.jobs) == 2


def test_a_sweep_whose_trials_all_fail_alike_stops_and_tries_them_all_when_asked_again(cli):
    cli.runner.trial = lambda job: scripted(job, status="failed")
    done = cli("sweep", sweep_of(seeds=30))
    assert (done.code, len(cli.runner.jobs), "Stopped early" in done.err) == (1, FEWEST, True)
    counts, heading, *failures = cli("status", "s").out.splitlines()[1:]
    assert counts == f"30 trials: {FEWEST} failed, {30 - FEWEST} pending"
    assert heading == f"{FEWEST} trials failed alike:"
    assert [line.split(maxsplit=1)[1] for line in failures] == [
        f"failed    seed={seed}: it broke" for seed in range(FEWEST)
    ]
    done = cli("sweep", sweep_of(seeds=30))
    assert (done.code, len(cli.runner.jobs), "Stopped early" in done.err) == (1, FEWEST + 30, False)
    assert cli("status", "s").out.endswith("and 25 more\n")


def test_one_broken_setting_at_the_front_does_not_stop_the_rest(out, runner):
    runner.trial = lambda job: scripted(job, status="failed" if job.config.method == "er" else "done")
    grid = {"method": ["er", "sequential"], "lr": [n / 1000 for n in range(1, 31)]}
    statuses = tune.sweep(sweep_of(grid=grid)).trials["status"]
    assert statuses.value_counts().to_dict() == {"failed": 30, "done": 30}


def test_failures_that_differ_only_in_a_number_are_alike(cli):
    error = "OSError: no licence for process {}".format
    cli.runner.trial = lambda job: replace(scripted(job, status="failed"), error=error(4711 + job.seed))
    said = cli("sweep", sweep_of(seeds=8)).err
    assert "Stopped early: the first 5 trials all failed alike (OSError: no licence" in said
    assert tune.load("s").trials["status"].tolist() == ["failed"] * FEWEST + ["pending"] * (8 - FEWEST)


def test_a_sweep_fills_the_disk_with_a_checkpoint_and_then_finishes_with_a_seed_added(
    tmp_path, runner, monkeypatch
):
    def flush(descriptor, real=os.fsync):
        if max(lab.steps(), default=(0,))[0] >= 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(descriptor)

    lab = Lab(tmp_path)
    runner.trial = lambda job: scripted(job, status="failed")
    tune.sweep(lab.write(seeds=4), lab.store.root)
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"No space left.*same command"):
        patch.setattr(os, "fsync", flush)
        lab.sweep_here()
    assert lab.tables().trials["status"].tolist() == ["done", "done", "done", "failed"]
    assert not list(lab.store.root.rglob(".*"))

    (lab.steering / "steps").unlink()
    lab.write(seeds=5)
    lab.sweep_here()
    assert lab.steps() == once_each([3], PLACES[4:]) + once_each([4])  # its first domain's stage was written
    lab.assert_equal_to_an_unbroken_run()


def test_the_time_limit_reaches_the_runner(cli):
    assert cli("sweep", sweep_of(), "resources.time_limit=5s").code == 0
    assert cli.runner.resources.time_limit == 5


def test_a_folder_without_write_permission_is_refused_before_any_trial(out):
    out.mkdir(mode=0o555)
    (out.parent / "s.yaml").write_text(json.dumps(sweep_of()))
    # In a user namespace of its own, root has no more rights than a file's owner.
    prefix = ["unshare", "--user"] if os.geteuid() == 0 else []
    if subprocess.run(" ".join([*prefix, "true"]), shell=True, capture_output=True).returncode:
        pytest.skip("root can write anywhere")
    done = subprocess.run([*prefix, *SEQML, "sweep", "s.yaml"], capture_output=True, text=True, timeout=300)
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: Cannot write to {out}: Permission denied")


@pytest.mark.parametrize(
    "option",
    [
        "--address=ray://127.0.0.1:10001",
        "--address=127.0.0.1",
        "--address=127.0.0.1:70000",
        "--address=",
        "--wait-for-nodes",
        "--checkpoint-seconds=-1",
        "--checkpoint-seconds=nan",
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(cli, out, option):
    done = cli("sweep", sweep_of(), option)
    assert (done.code, out.exists()) == (2, False)
    assert done.err.startswith(f"error: {option.partition('=')[0]} ")


def test_status_names_a_trial_as_the_sweep_does(cli):
    cli.runner.trial = lambda job: scripted(job, status="diverged")
    said = cli("sweep", sweep_of(variants={"wide": {"filters": 8}}, grid={"method": ["er", "agem"]})).err
    shown = cli("status", "s").out
    for name in ("wide method=er seed=0", "wide method=agem seed=0"):
        assert f"diverged {name} (" in said
        assert f"diverged  {name}: it broke" in shown


def test_the_status_of_an_unknown_sweep_names_the_nearest(cli):
    cli("sweep", sweep_of(), "--name=blocks")
    done = cli("status", "block")
    assert (done.code, "Did you mean 'blocks'?" in done.err) == (2, True)

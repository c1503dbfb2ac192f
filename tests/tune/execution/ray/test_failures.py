"""Trials that fail, a disk that fills and sweeps that share a store, on a real Ray."""

import errno
import os
from collections import Counter
from types import SimpleNamespace

import pytest

import tune
from seqml.errors import InputError
from tests.tune.execution.ray.probes import driver_of
from tests.tune.lab import STEERED, TWO_WORKERS, Lab, once_each
from tests.tune.processes import eventually
from tests.tune.sweeps import stored
from tune.execution.fail_fast import FEWEST

pytestmark = pytest.mark.ray

FAULTS = ["none", "raises", "memory", "nan", "unsavable"]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two sweeps at once, of one worker each, which have the healthy trials in common."""
    lab = Lab(tmp_path_factory.mktemp("pair"))
    lab.environment["RAY_OVERRIDE_RESOURCES"] = '{"CPU": 1, "GPU": 0}'
    lab.write("healthy", seeds=3)
    lab.write("mixed", grid={"method.fault": FAULTS}, seeds=3)
    lab.hold(0)
    with lab.sweep("healthy") as healthy:
        lab.held(healthy, 1)
        with lab.sweep("mixed") as mixed:
            # It passes over the trial that the other one holds, and gets as far as its own of that seed.
            eventually(lambda: len(lab.log("held")) == 2 or mixed.poll())
            lab.hold()
            codes = healthy.wait(300), mixed.wait(300)
    trials = lab.tables("mixed").trials.groupby("method.fault")
    return SimpleNamespace(lab=lab, codes=codes, said=mixed.said(), trials=dict(list(trials)))


def test_sweeps_that_share_a_store_both_finish_and_share_their_trials(pair):
    assert pair.codes == (0, 1), pair.said
    steps = [step for step in pair.lab.log() if step["fault"] == "none"]
    assert Counter((step["seed"], *step["place"]) for step in steps) == once_each(range(3))
    assert pair.trials["none"]["trial_id"].tolist() == pair.lab.ids("healthy")
    assert "by another sweep" in pair.said
    pair.lab.assert_equal_to_an_unbroken_run("healthy")


@pytest.mark.parametrize(
    ("fault", "reason"), [("raises", "KeyError: 'no such block'"), ("memory", "allocate")]
)
def test_an_error_fails_its_trial_alone_is_not_retried_and_keeps_its_traceback(pair, fault, reason):
    trials = pair.trials[fault]
    assert trials["status"].tolist() == ["failed"] * 3
    assert trials["error"].str.contains(reason).all()
    assert 'steered.py", line' in stored(pair.lab.store.root, trials["trial_id"].iloc[0])["traceback"]
    assert sum(step["fault"] == fault for step in pair.lab.log()) == 3
    assert "Traceback" not in pair.said


def test_every_trial_loads_a_users_method_afresh(pair):
    assert {step["setups"] for step in pair.lab.log()} == {1}


def test_a_nan_loss_stops_early_is_labelled_and_never_wins(pair):
    assert pair.trials["nan"]["status"].tolist() == ["diverged"] * 3
    assert {step["place"][0] for step in pair.lab.log() if step["fault"] == "nan"} == {0}
    summary = pair.lab.tables("mixed").summary
    assert summary["method.fault"][summary["best"]].tolist() == ["none", "unsavable"]


def test_a_method_that_cannot_be_saved_finishes_with_one_warning(pair):
    assert pair.trials["unsavable"]["status"].tolist() == ["done"] * 3
    [warning] = [line for line in pair.said.splitlines() if "without checkpoints" in line]
    assert warning.startswith("steered:Steered runs") and "method.layer is a Identity" in warning


def test_a_sweep_stops_early_then_fills_the_disk_and_then_finishes_with_a_seed_added(
    tmp_path, monkeypatch, capsys
):
    lab = Lab(tmp_path)
    monkeypatch.setenv("STEERING", str(lab.steering))
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", TWO_WORKERS.replace("2", "1"))
    file = lab.write(trial=STEERED, seeds=8)

    (lab.steering / "broken").touch()
    statuses = tune.sweep(file, lab.store.root).trials["status"].tolist()
    assert statuses == ["failed"] * FEWEST + ["pending"] * (8 - FEWEST)
    assert (
        "Stopped early: the first 5 trials all failed alike (OSError: no licence" in capsys.readouterr().err
    )
    (lab.steering / "broken").unlink()

    def flush(descriptor, real=os.fsync):
        if max(lab.steps(), default=(0,))[0] >= 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(descriptor)

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"No space left.*same command"):
        patch.setattr(os, "fsync", flush)
        tune.sweep(file, lab.store.root)
    assert driver_of() is None
    assert lab.tables().trials["status"].tolist()[:4] == ["done", "done", "done", "failed"]
    assert not list(lab.store.root.rglob(".*"))

    (lab.steering / "steps").unlink()
    tune.sweep(lab.write(seeds=9), lab.store.root)
    assert lab.steps() == once_each(range(3, 9))
    lab.assert_equal_to_an_unbroken_run()

"""Trials that fail and sweeps that share a store, on a real Ray."""

from collections import Counter
from types import SimpleNamespace

import pytest

from tests.tune.lab import Lab, once_each
from tests.tune.processes import eventually
from tests.tune.sweeps import stored

pytestmark = [pytest.mark.ray, pytest.mark.slow]

FAULTS = ["none", "raises", "memory", "nan", "unsavable"]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two sweeps at once, of one worker each, which have the healthy trials in common."""
    lab = Lab(tmp_path_factory.mktemp("pair"), workers=1)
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
    assert warning.startswith("steered:Steered runs") and "self.generator cannot be" in warning

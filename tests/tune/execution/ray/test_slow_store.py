"""A store that takes no checkpoint until the test lets it."""

import pytest

from tests.tune.execution.ray.probing import ProbeLab, copies, probe, until

pytestmark = [pytest.mark.ray, pytest.mark.slow]

SLOW = """
import os, time
from tune.execution.ray import checkpoint_writer
from tune.storage.trial_folder import TrialFolder

checkpoint_writer.LAG_SECONDS, save = 0, TrialFolder.save_checkpoint

def save_slowly(folder, checkpoint):
    while not os.path.exists(os.environ["STEERING"] + "/fast"):
        time.sleep(0.05)
    save(folder, checkpoint)

TrialFolder.save_checkpoint = save_slowly
"""


def test_checkpoints_hold_up_no_result_and_no_job_and_none_outlasts_its_trial(tmp_path):
    lab = ProbeLab(tmp_path, workers=1)
    first = {"long": probe(protocol="probes:Staller"), **copies("short", 3, probe(at=2))}
    lab.write_probes(first | {"last": probe("wait", "go", at=2)})
    with lab.sweep(first=SLOW) as process:
        until(process, lambda: "Checkpoints come faster than the store takes them" in process.said())
        (lab.steering / "recovered").touch()
        lab.begun(process, "last")
        assert (lab.results().keys(), lab.checkpoints()) == (first.keys(), [])
        (lab.steering / "fast").touch()
        last = lab.store.trials / lab.labelled()["last"] / "checkpoint"
        until(process, last.exists)
        assert lab.checkpoints() == [last]
        (lab.steering / "go").touch()
        assert process.wait(120) == 0, process.said()
    assert not lab.checkpoints() and not list(lab.store.root.rglob(".*"))

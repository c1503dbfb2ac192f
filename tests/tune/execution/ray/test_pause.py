import os
import signal

import pytest

from tests.tune.lab import STEERED, Lab, once_each
from tests.tune.processes import eventually

pytestmark = [pytest.mark.ray, pytest.mark.slow]


def test_sigusr1_saves_the_running_trial_after_its_step_and_starts_no_other(tmp_path):
    lab = Lab(tmp_path, workers=1)
    lab.write(trial=STEERED | {"steps": 100}, seeds=2)
    (lab.steering / "slow").write_text("0.5")
    with lab.sweep("s", "--checkpoint-seconds=1000") as process:
        eventually(lambda: lab.log() or process.poll() is not None)
        assert not lab.checkpoints()
        os.kill(process.pid, signal.SIGUSR1)
        assert process.wait(120) == 138, process.said()
    taken = len(lab.log())
    assert lab.steps() == once_each([0], [(0, step) for step in range(taken)])
    assert lab.store.trial(lab.ids()[0]).checkpoint().fraction == pytest.approx(taken / 101 / 2)
    assert lab.tables().trials["status"].tolist() == ["pending"] * 2
    assert "run the same command to go on" in process.said() and "lost" not in process.said()

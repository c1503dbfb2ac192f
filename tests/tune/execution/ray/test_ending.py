"""However a run ends, the caller hears why, and Ray's processes and files go."""

import os
import signal
import subprocess
import threading

import pytest

from tests.tune.execution.ray import probes
from tests.tune.execution.ray.probes import Footprint, ScriptedQueue, driver_of, probe
from tests.tune.processes import eventually
from tune.execution.ray import run
from tune.records.jobs import Resources

pytestmark = pytest.mark.ray


@pytest.fixture(autouse=True)
def one_worker(monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1, "GPU": 0}')


def while_ray_starts(act):
    """Call act(driver) from a thread once the driver has a child. The list then holds its footprint."""
    footprints = []

    def watch():
        driver = eventually(driver_of)
        eventually(driver.children)
        footprints.append(Footprint(driver))
        act(driver)

    threading.Thread(target=watch, daemon=True).start()
    return footprints


def test_an_empty_trial_queue_starts_nothing(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a process was started"))
    assert run(ScriptedQueue(), Resources()) == 0


def test_an_error_of_a_signal_handler_comes_through():
    def terminated(number, frame):
        raise SystemExit(143)

    previous = signal.signal(signal.SIGTERM, terminated)
    try:
        footprints = while_ray_starts(lambda driver: os.kill(os.getpid(), signal.SIGTERM))
        with pytest.raises(SystemExit, match="143"):
            run(ScriptedQueue(probe("endless", probes.sleep, 3600)), Resources())
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert footprints[0].gone()


def test_a_driver_that_dies_is_an_error():
    footprints = while_ray_starts(lambda driver: driver.kill())
    with pytest.raises(RuntimeError, match="Ray stopped unexpectedly"):
        run(ScriptedQueue(probe("endless", probes.sleep, 3600)), Resources())
    assert footprints[0].gone()

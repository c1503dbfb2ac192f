"""However a run ends, the caller hears why, and Ray's processes and files go."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.tune.execution.ray import probes
from tests.tune.execution.ray.probes import ScriptedQueue, driver_of, family, probe
from tests.tune.processes import ROOT, alive, eventually
from tune.execution.ray import run
from tune.records.jobs import Resources

pytestmark = pytest.mark.ray


@pytest.fixture(autouse=True)
def one_worker(monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1, "GPU": 0}')


class Footprint:
    """The processes and folder of a running driver."""

    def __init__(self, driver):
        self.processes = family(driver)
        self.folder = Path(driver.cwd())

    def gone(self):
        return not alive(self.processes) and not self.folder.exists()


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
    assert run(ScriptedQueue(), Resources()) is None


def test_an_error_of_the_trial_queue_comes_through():
    error = ConnectionError("the store is gone")
    footprints = []

    def give_up():
        footprints.append(Footprint(driver_of()))
        raise error

    with pytest.raises(ConnectionError) as caught:
        run(ScriptedQueue(give_up), Resources())
    assert caught.value is error
    assert footprints[0].gone()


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


@pytest.mark.slow
def test_ctrl_c_and_then_sigkill_in_mid_trial():
    with subprocess.Popen(
        [sys.executable, "-m", "tests.tune.execution.ray.caller", "endless_twice"],
        cwd=ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as caller:
        try:
            assert caller.stdout.readline() == "running\n"
            footprint = Footprint(driver_of(caller.pid))
            os.killpg(caller.pid, signal.SIGINT)
            assert caller.stdout.readline() == "interrupted\n"
            assert footprint.gone()

            print(file=caller.stdin, flush=True)
            assert caller.stdout.readline() == "running\n"
            footprint = Footprint(driver_of(caller.pid))
        finally:
            caller.kill()
    assert eventually(footprint.gone, seconds=30)

"""However a run ends, the caller hears why, and Ray's processes and files go."""

import os
import signal
import subprocess
import threading

import pandas as pd
import pytest

import tune
from tests.tune.execution.ray.probing import (
    MACHINE,
    Footprint,
    ProbeLab,
    driver_of,
    probe,
    ray_program,
    until,
)
from tests.tune.processes import eventually

pytestmark = pytest.mark.ray


@pytest.fixture
def lab(tmp_path, monkeypatch, no_report):
    lab = ProbeLab(tmp_path, workers=1)
    lab.write_probes({"short": probe(), "endless": probe("sleep", 3600, at=1)})
    for name in ("STEERING", "RAY_OVERRIDE_RESOURCES"):
        monkeypatch.setenv(name, lab.environment[name])
    return lab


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


def test_a_stored_sweep_starts_nothing(lab, monkeypatch):
    file = lab.write_probes({"short": probe()})
    lab.sweep_here()
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a process was started"))
    assert tune.sweep(file, lab.store.root).summary["complete"].all()


def test_an_error_of_a_signal_handler_comes_through(lab):
    def terminated(number, frame):
        raise SystemExit(143)

    previous = signal.signal(signal.SIGTERM, terminated)
    try:
        footprints = while_ray_starts(lambda driver: os.kill(os.getpid(), signal.SIGTERM))
        with pytest.raises(SystemExit, match="143"):
            tune.sweep(lab.folder / "s.yaml", lab.store.root)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert footprints[0].gone()


def test_a_driver_that_dies_is_an_error(lab):
    footprints = while_ray_starts(lambda driver: driver.kill())
    with pytest.raises(RuntimeError, match="Ray stopped unexpectedly"):
        tune.sweep(lab.folder / "s.yaml", lab.store.root)
    assert footprints[0].gone()


@pytest.mark.slow
@pytest.mark.parametrize("program", ["raylet", "gcs_server"])
def test_a_ray_that_dies_stops_the_sweep_which_keeps_its_work_and_the_log(lab, program):
    with lab.sweep(HASTY="1", **MACHINE) as process:
        [endless] = lab.begun(process, "endless")
        until(process, lab.checkpoints)
        footprint = Footprint(driver_of(process.pid))
        ray_program(program, endless["worker"]).kill()
        assert process.wait(300) == 1, process.said()
    said, folder = process.said(), lab.store.root / "sweeps/s"
    assert "error: Ray " in said and "run the same command to go on" in said and "Traceback" not in said
    assert (folder / "ray.log").stat().st_size and "sweeps/s/ray.log" in said
    assert pd.read_csv(folder / "trials.csv")["status"].tolist() == ["done", "pending"]
    assert lab.checkpoints()
    assert footprint.gone()

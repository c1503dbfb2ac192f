"""A local Ray that counts one GPU."""

import socket
from types import SimpleNamespace

import pytest

from tests import cards
from tests.tune.execution.ray.probing import MACHINE, Footprint, ProbeLab, driver_of, probe

pytestmark = [pytest.mark.ray, pytest.mark.slow]

ONE_GPU = MACHINE | {"RAY_OVERRIDE_RESOURCES": '{"CPU": 2, "GPU": 1}'}
CUDA_ERROR = "CUDA error: device-side assert triggered"


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """Three trials run, and the store cannot take the last one's result."""
    lab = ProbeLab(tmp_path_factory.mktemp("gpu"))
    trials = {
        "first": probe(),
        "fails": probe("fail", "RuntimeError", CUDA_ERROR),
        "last": probe("wait", "go"),
    }
    lab.write_probes(trials, resources={"cpus": 2})
    with lab.sweep(CARD="working", **ONE_GPU) as process:
        lab.begun(process, "last")
        footprint, folder = Footprint(driver_of(process.pid)), lab.store.trials / lab.labelled()["last"]
        (folder / ".incoming").touch()
        (lab.steering / "go").touch()
        code = process.wait(120)
    return SimpleNamespace(lab=lab, code=code, said=process.said(), folder=folder, gone=footprint.gone())


def test_a_gpu_is_used_where_ray_counts_one(story):
    [first] = story.lab.seen("first")
    assert (first["device"], first["threads"], first["card"]) == ("cuda", 2, "0")


def test_a_worker_asks_nothing_of_cuda_which_would_not_survive_a_fork(story):
    [first] = story.lab.seen("first")
    assert {first["pid"], first["worker"]} & set(story.lab.log("cuda")) == {first["pid"]}


def test_after_a_cuda_error_the_same_worker_goes_on_in_a_new_process(story):
    assert story.lab.results()["fails"]["error"].endswith(f"RuntimeError: {CUDA_ERROR}")
    trials = story.lab.log("begun")
    assert [len({trial[part] for trial in trials}) for part in ("worker", "pid")] == [1, 3]


def test_a_store_that_cannot_be_written_stops_the_sweep_and_its_ray(story):
    assert story.code == 2, story.said
    assert "error: Cannot write to" in story.said and story.folder.name in story.said.splitlines()[-1]
    assert story.gone


def test_a_card_that_torch_cannot_use_stops_the_sweep_and_fails_no_trial(tmp_path):
    lab = ProbeLab(tmp_path)
    lab.write_probes({"look": probe()})
    with lab.sweep(CARD="old_driver", **ONE_GPU) as process:
        assert process.wait(300) == 2, process.said()
    reason = f"torch cannot use GPU 0 of {socket.gethostname()}: {cards.OLD_DRIVER}"
    assert f"error: {reason}\nSet resources.gpus=0 to use CPUs, install a build of torch" in process.said()
    assert lab.tables().trials["status"].tolist() == ["pending"]

"""A real Ray that counts one GPU runs three trials, and then the trial queue raises an error."""

import re
from types import SimpleNamespace

import pytest

from tests.tune.execution.ray.probes import Footprint, ScriptedQueue, command_of, driver_of, fail, look, probe
from tune.execution.ray import run
from tune.records.jobs import Resources

pytestmark = [pytest.mark.ray, pytest.mark.slow]

CUDA_ERROR = RuntimeError("CUDA error: device-side assert triggered")
STORE_ERROR = ConnectionError("the store is gone")


@pytest.fixture(scope="module")
def story():
    story = SimpleNamespace()

    def give_up():
        story.footprint = Footprint(driver_of())
        story.programs = [" ".join(command_of(child)[:3]) for child in driver_of().children(recursive=True)]
        raise STORE_ERROR

    queue = ScriptedQueue(
        probe("first", look), probe("fails", fail, CUDA_ERROR), probe("last", look), give_up
    )
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ConnectionError) as caught:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2, "GPU": 1}')
        run(queue, Resources(cpus=2))
    story.results, story.error, story.gone = queue.results, caught.value, story.footprint.gone()
    return story


def test_a_gpu_is_used_where_ray_counts_one(story):
    first = story.results["first"].provenance
    assert (first["device"], first["threads"]) == ("cuda", 2)


def test_after_a_cuda_error_the_same_worker_goes_on_in_a_new_process(story):
    first, last = (story.results[name].provenance for name in ("first", "last"))
    assert story.results["fails"].error == f"RuntimeError: {CUDA_ERROR}"
    assert last["pid"] != first["pid"]
    assert last["worker"] == first["worker"]


def test_an_error_of_the_trial_queue_comes_through_once_ray_is_gone(story):
    assert story.error is STORE_ERROR
    assert story.gone


def test_ray_runs_no_dashboard_agent_and_no_monitor(story):
    assert any("raylet" in program for program in story.programs)
    assert not [program for program in story.programs if re.search(r"DashboardAgent|monitor\.py", program)]

"""When a sweep gives up over GPUs that torch cannot use. The test plays the driver."""

import pytest

from seqml.errors import InputError
from seqml.runtime.result import Checkpoint
from tests.tune.execution.ray.probes import ScriptedQueue, look, probe
from tune.execution.ray import unusable
from tune.execution.ray.relay import Relay
from tune.records.jobs import Launch, Resources

REFUSAL = r"torch cannot use GPU 0 of n1: too old\nSet resources.gpus=0 .* a build of torch"
WAITING = "Waiting for a node that has 1 CPU and 1 GPU for a trial"


def begun(**launch):
    queue = ScriptedQueue(probe("a", look))
    relay = Relay(queue, Resources(), Launch(**launch))
    relay.allocation([{"CPU": 1, "GPU": 1}])
    return queue, relay, relay.take().job


@pytest.mark.parametrize("launch", [{}, {"address": "auto"}, {"address": "auto", "patient": True}])
def test_with_no_other_node_the_sweep_stops_and_no_trial_fails(launch):
    queue, relay, job = begun(**launch)
    with pytest.raises(InputError, match=REFUSAL):
        relay.unusable(job, "GPU 0 of n1", "too old")
        relay.places("c", [])
    assert not queue.results


def test_a_sweep_that_waits_for_nodes_does_not_wait_for_ever_if_none_has_worked(monkeypatch):
    queue, relay, job = begun(address="auto", wait_for_nodes=True)
    relay.unusable(job, "GPU 0 of n1", "too old")
    relay.places("c", [])
    assert queue.notes[-1] == WAITING
    later = unusable.time.monotonic() + unusable.GRACE_SECONDS
    monkeypatch.setattr(unusable.time, "monotonic", lambda: later)
    with pytest.raises(InputError, match=REFUSAL):
        relay.places("c", [])


def test_the_service_waits_for_a_node_that_has_worked_to_come_back():
    queue, relay, job = begun(address="auto", patient=True)
    relay.unusable(job, "GPU 0 of n1", "too old")
    relay.saved(relay.take().job, Checkpoint(b"", 0.5, 1.0, {}))
    relay.places("c", [])
    assert queue.notes[-1] == WAITING

import pytest

from seqml.errors import InputError
from tune.execution.ray.connecting import _allowed_gpus
from tune.execution.ray.resources import Allocation, allot
from tune.records.jobs import Resources

LAPTOP = {"CPU": 8.0}
SERVER = {"CPU": 16.0, "GPU": 2.0}


@pytest.mark.parametrize(
    ("resources", "nodes", "share"),
    [
        (Resources(), [LAPTOP], Allocation(1, 0)),
        (Resources(), [LAPTOP, SERVER], Allocation(1, 1)),
        (Resources(cpus=2, gpus=0), [SERVER], Allocation(2, 0)),
        (Resources(cpus=0, gpus=0.25), [SERVER], Allocation(0, 0.25)),
    ],
)
def test_a_trial_gets_a_gpu_by_default_where_there_is_one(resources, nodes, share):
    assert allot(resources, nodes) == share


@pytest.mark.parametrize(
    ("cpus", "gpus", "places", "threads", "device"),
    [
        (1, 0, 16, 1, "cpu"),
        (0.1, 0, 160, 1, "cpu"),
        (2.5, 0, 6, 2, "cpu"),
        (1, 1, 2, 1, "cuda"),
        (1, 0.4, 4, 1, "cuda"),
        (8, 0.25, 2, 8, "cuda"),
        (0, 1, 2, 1, "cuda"),
    ],
)
def test_what_a_share_means_on_a_node(cpus, gpus, places, threads, device):
    share = Allocation(cpus, gpus)
    assert (share.places(SERVER), share.threads, share.device) == (places, threads, device)


def test_a_share_must_fit_on_one_node():
    with pytest.raises(
        InputError, match=r"12 CPUs and 1 GPU,.* 2 nodes have 32 CPUs and 0 GPUs, or 4 CPUs and 1 GPU"
    ):
        allot(Resources(cpus=12, gpus=1), [{"CPU": 32.0}, {"CPU": 4.0, "GPU": 1.0}])


def test_a_trial_needs_a_share_of_something():
    with pytest.raises(InputError, match=r"resources\.cpus is 0"):
        allot(Resources(cpus=0), [LAPTOP])


@pytest.mark.parametrize(
    ("cards", "count"), [("-1", 0), ("MIG-a,MIG-b", 2), ("2,3", None), ("GPU-a", None), ("", None)]
)
def test_ray_counts_the_cards_unless_it_would_miscount(monkeypatch, cards, count):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", cards)
    assert _allowed_gpus() == count

import pytest

from seqml.errors import InputError
from seqml.plugins.registry import BUILT_IN
from seqml.protocols.resolving import resolve
from tests import tiny

DOMAINS = {"protocol": "domains"}
KINDS = [{}, *(DOMAINS | {"learner": "anil", "method": name} for name in BUILT_IN["method"])]


@pytest.mark.parametrize("kind", KINDS, ids=["tasks", *BUILT_IN["method"]])
def test_every_whole_number_has_a_limit(kind):
    keys = [key for key, value in resolve(kind).flat().items() if type(value) is int]
    assert len(keys) > 9
    for key in keys:
        with pytest.raises(InputError, match=f"^{key}: should be less than or equal to"):
            resolve(kind | {key: 10**9 + 1})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"filters": 100_000}, "filters: .* 32768; got 100000"),
        (DOMAINS | {"meta_batch": 1e6}, "meta_batch: .* 100000; got 1000000"),
        (DOMAINS | {"domains": ["a"] * 10_001}, "domains: .* at most 10000"),
        ({"meta_batch": 2000, "length": 1000}, "one step come to 156,800,000,000.*meta_batch x length"),
        (DOMAINS | {"meta_batch": 10**4, "image_size": 1024}, "pixels of one step"),
        ({"init": "random", "eval_length": 1000, "image_size": 1024}, "one evaluation sequence"),
        ({"eval_length": 10**5}, "score matrices come to 200,000,000,000"),
        (DOMAINS | {"eval_tasks": 10**9, "ways": 20}, "eval_tasks x ways"),
        (DOMAINS | {"method": "er", "method.memory_tasks": 10**5}, "pixels of the memory"),
        (DOMAINS | {"filters": 20_000}, "weights of the network come to 28,800,000,000"),
    ],
)
def test_what_no_machine_holds_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        resolve(settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"steps": 10**9, "meta_batch": 256, "length": 100, "image_size": 84},
        {"eval_length": 10_000, "eval_runs": 100},
        DOMAINS | {"filters": 8192, "ways": 1000, "eval_tasks": 10**6},
        DOMAINS | {"image_size": 1024, "meta_batch": 64, "method": "er", "method.memory_tasks": 100},
    ],
)
def test_large_trials_stay_legal(settings):
    assert settings.items() <= resolve(settings).flat().items()


@pytest.mark.parametrize("settings", [tiny.TASKS, tiny.DOMAINS, tiny.DOMAINS | {"learner": "anil"}])
def test_the_weights_are_counted_as_the_networks_have_them(settings, monkeypatch):
    run = tiny.begin(settings)
    kernels = {name: weights.numel() for name, weights in run.weights().items() if name.endswith("kernel")}
    del kernels["trunk.0.kernel" if "domains" in settings else "0.kernel"]
    monkeypatch.setattr("seqml.protocols.episodic.MOST_WEIGHTS", 0)
    with pytest.raises(InputError, match=f"weights of the network come to {sum(kernels.values()):,}, and"):
        resolve(settings)

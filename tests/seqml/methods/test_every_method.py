"""What every method must do, with each kind of learner and on a backbone with batch norm."""

from functools import cache

import pytest
import torch

from seqml.plugins.registry import BUILT_IN
from seqml.protocols import metrics
from seqml.protocols.resolving import resolve
from tests import tiny

QUICK = {"ewc": {"fisher_tasks": 2}, "ucb": {"samples": 2}, "mer": {"rounds": 2}, "hat": {"period": 3}}
# After so few steps, running variances are still near 1, and the logits that lwf compares near 0.
QUICK |= {"lwf": {"distil_weight": 1e4}}
NO_RECALIBRATION = {"memory_bn_update": "none"}
SWITCHED_OFF = {
    "ewc": {"strength": 0, "fisher_tasks": 2},
    "er": {"replay_weight": 0, **NO_RECALIBRATION},
    "block-lr": {"hyper_lr": 0, **NO_RECALIBRATION},
    "constant-rate": {"rate": 1e-3},
    "lwf": {"distil_weight": 0},
    "der": {"logit_weight": 0, **NO_RECALIBRATION},
    "anchored-er": {"anchor_weight": 0, "replay_weight": 0, **NO_RECALIBRATION},
}
RELEASED = {"trunk_norm": "shared_bn", "heads": "shared"}
NETWORKS = {"protonet": RELEASED, "anil": {"trunk_norm": "shared_bn"}, "maml": RELEASED, "resnet12": {}}
TRAINING = set(BUILT_IN["method"]) - {"untrained"}

every_method = pytest.mark.parametrize("method", BUILT_IN["method"])
SETUPS = {
    "protonet": {},
    "anil": {"learner": "anil", "inner_steps": 2},
    "maml": {"learner": "maml", "inner_steps": 1, "inner_lr": 0.1, "meta_batch": 1, "eval_tasks": 2},
    "resnet12": {"backbone": tiny.RESNET | {"widths": [4]}, "image_size": 8},
}
pytestmark = pytest.mark.parametrize(
    "setup",
    ["protonet", "anil", *(pytest.param(name, marks=pytest.mark.slow) for name in ("maml", "resnet12"))],
)


def begin(method, setup, options=None, **settings):
    if (method, setup) in (("hat", "resnet12"), ("anchored-er", "maml")):
        pytest.skip("the plan refuses this pair")
    chosen = {"name": method, **(QUICK.get(method, {}) if options is None else options)}
    trial = tiny.applying(tiny.DOMAINS | {"method": chosen, "steps": 2} | SETUPS[setup] | settings)
    return tiny.begin(tiny.on(trial.get("backbone", "conv"), trial), dtype=torch.float32)


@cache
def trained(method, setup, **settings):
    """A finished run, which tests share and must leave as it is, and its first head after one domain."""
    run = begin(method, setup, **settings)
    while not run.domains_done:
        run.advance()
    first = run.network.heads[0].detach().clone()
    return tiny.finish(run), first


@every_method
@pytest.mark.slow
def test_a_run_that_is_saved_and_loaded_at_every_step_equals_an_unbroken_one(method, setup):
    network = NETWORKS[setup]
    (unbroken, _), run = trained(method, setup, **network), begin(method, setup, **network)
    while not run.finished:
        run.advance()
        if not run.finished:
            run = begin(method, setup, **network).resume(run.checkpoint())
    assert run.fingerprint() == unbroken.fingerprint()
    assert all(tensor.isfinite().all() for tensor in run.weights().values())


@every_method
@pytest.mark.slow
def test_scoring_changes_nothing(method, setup):
    run, _ = trained(method, setup, **NETWORKS[setup])
    before = run.fingerprint()
    assert [run.accuracy("test", domain) for domain in range(3)] == run.scores()["matrix"][-1]
    assert run.fingerprint() == before


@pytest.mark.parametrize("method", sorted(TRAINING - {"joint", "joint-equal", "fixfirst"}))
def test_every_method_trains_on_the_same_episodes_and_leaves_old_heads_alone(method, setup):
    (run, first), (sequential, _) = trained(method, setup), trained("sequential", setup)
    assert torch.equal(run.network.heads[0], first)
    assert run.streams.state()["episodes"] == sequential.streams.state()["episodes"]


@pytest.mark.parametrize("method", SWITCHED_OFF)
def test_with_its_mechanism_off_it_is_sequential_and_with_it_on_it_is_not(method, setup):
    (sequential, _), (on, _) = trained("sequential", setup), trained(method, setup)
    off = tiny.finish(begin(method, setup, SWITCHED_OFF[method]))
    assert tiny.same_network(off, sequential)
    assert off.scores() == sequential.scores()
    assert not torch.equal(on.network.trunk, sequential.network.trunk)


@pytest.mark.parametrize("method", sorted(TRAINING - {"hat", "ucb", "mer"}))
def test_on_one_domain_its_own_step_is_ordinary_training(method, setup):
    run = tiny.finish(begin(method, setup, domains=("a",)))
    assert tiny.same_network(run, trained("sequential", setup, domains=("a",))[0])


@pytest.mark.parametrize(
    ("method", "options", "network"),
    [
        ("fixfirst", {}, {}),
        ("independent", {}, RELEASED),
        ("frozen-trunk", {}, {}),
        ("frozen-trunk", {}, {"trunk_norm": "shared_bn"}),
        ("hat", {"binarize": True, "period": 2}, {}),
    ],
)
def test_methods_that_cannot_forget(method, options, setup, network):
    run = tiny.finish(begin(method, setup, options, lr=0.05, eval_tasks=30, **network))
    assert metrics.bwt(run.scores()["matrix"]) == metrics.bwt(run.scores()["val_matrix"]) == 0


@pytest.mark.parametrize(
    ("method", "options"),
    [("constant-rate", {"rate": 0}), ("block-lr", {"hyper_lr": 0, "max_rate": 0, **NO_RECALIBRATION})],
)
def test_a_rate_of_zero_is_the_frozen_trunk(method, options, setup):
    (frozen, _), run = trained("frozen-trunk", setup), tiny.finish(begin(method, setup, options))
    assert run.network.trunk.equal(frozen.network.trunk)
    assert metrics.bwt(run.scores()["matrix"]) == 0
    if setup != "resnet12":  # There, frozen-trunk also keeps the first domain's statistics.
        assert tiny.same_network(run, frozen)


def test_default_options_are_pinned(setup):
    # A trial's id leaves the defaults out, so changing one would give stored results another meaning.
    learner = "anil" if setup == "anil" else "protonet"
    memory = {"memory_tasks": 6, "memory_size": None, "memory_bn_update": "own_domain"}
    options = {
        name: resolve({"protocol": "domains", "learner": learner, "method": name}).options
        for name in BUILT_IN["method"]
    }
    assert {name: own.model_dump() for name, own in options.items()} == {
        "sequential": {},
        "joint": {},
        "independent": {},
        "untrained": {},
        "merge": {"rule": "magmax", "scale": 1},
        "joint-equal": {},
        "fixfirst": {},
        "frozen-trunk": {},
        "constant-rate": {"rate": 1e-4},
        "ewc": {"strength": 100, "fisher_tasks": 200, "merge": "per_domain"},
        "hat": {"s_max": 400, "sparsity": 0.75, "period": 200, "binarize": False},
        "ucb": {"samples": 10, "rate_scale": 1, "kl_weight": 1e-5},
        "agem": memory | {"replay_tasks": 3},
        "er": memory | {"replay_tasks": 3, "replay_weight": 1},
        "lwf": {"distil_weight": 1, "temperature": 2},
        "der": memory | {"replay_tasks": 3, "logit_weight": 0.1, "replay_weight": 0},
        "anchored-er": memory | {"replay_tasks": 2, "replay_weight": 1, "anchor_weight": 3, "shift": 1 / 16},
        "mer": memory | {"beta": 0.03, "gamma": 1, "rounds": 5, "optimizer": "adam"},
        "block-lr": memory
        | {"blocks": 4, "clip": 10, "offset": 2, "max_rate": 2e-3, "inter_weight": 1e-4}
        | {"hyper_lr": {"protonet": 1e-4, "anil": 5e-5}[learner]},
    }

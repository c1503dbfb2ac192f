"""What every method must do, with either learner."""

from functools import cache

import pytest
import torch

from seqml import metrics
from seqml.checkpoints import state as checkpoint
from seqml.registry import BUILT_IN
from seqml.resolving import resolve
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

every_method = pytest.mark.parametrize("method", BUILT_IN["method"])
pytestmark = pytest.mark.parametrize("learner", ["protonet", "anil"])


def begin(method, learner, options=None, **settings):
    chosen = {"name": method, **(QUICK.get(method, {}) if options is None else options)}
    short = {"steps": 2} | ({"inner_steps": 2} if learner == "anil" else {})
    trial = tiny.DOMAINS | {"method": chosen, "learner": learner} | short | settings
    return tiny.begin(trial, dtype=torch.float32)


@cache
def trained(method, learner, **settings):
    """A finished run, which tests share and must leave as it is, and its first head after one domain."""
    run = begin(method, learner, **settings)
    while not run.stages_done:
        run.advance()
    first = run.network.heads[0].detach().clone()
    return tiny.finish(run), first


def saved(run):
    return checkpoint.dumps(run.state(), named={"learner": run.learner})


@every_method
@pytest.mark.parametrize("network", [{}, RELEASED], ids=["common", "released"])
@pytest.mark.slow
def test_a_run_that_is_saved_and_loaded_at_every_step_equals_an_unbroken_one(method, learner, network):
    (unbroken, _), run = trained(method, learner, **network), begin(method, learner, **network)
    while not run.finished:
        run.advance()
        state, run = saved(run), begin(method, learner, **network)
        run.load(checkpoint.loads(state, "cpu", {"learner": run.learner}))
    assert saved(run) == saved(unbroken)
    assert all(tensor.isfinite().all() for tensor in run.weights().values())


@every_method
def test_scoring_changes_nothing(method, learner):
    run = tiny.finish(begin(method, learner, trunk_norm="shared_bn"))
    before = saved(run)
    assert [run.accuracy("test", domain) for domain in range(3)] == run.scores()["matrix"][-1]
    assert saved(run) == before


@pytest.mark.parametrize("method", sorted(set(BUILT_IN["method"]) - {"joint", "joint-equal", "fixfirst"}))
def test_every_method_trains_on_the_same_episodes_and_leaves_old_heads_alone(method, learner):
    (run, first), (sequential, _) = trained(method, learner), trained("sequential", learner)
    assert torch.equal(run.network.heads[0], first)
    assert run.streams.state()["episodes"] == sequential.streams.state()["episodes"]


@pytest.mark.parametrize("method", SWITCHED_OFF)
def test_with_its_mechanism_off_it_is_sequential_and_with_it_on_it_is_not(method, learner):
    (sequential, _), (on, _) = trained("sequential", learner), trained(method, learner)
    off = tiny.finish(begin(method, learner, SWITCHED_OFF[method]))
    assert tiny.same_network(off, sequential)
    assert off.scores() == sequential.scores()
    assert not torch.equal(on.network.trunk, sequential.network.trunk)


@pytest.mark.parametrize("method", sorted(set(BUILT_IN["method"]) - {"hat", "ucb", "mer"}))
def test_on_one_domain_it_is_ordinary_training(method, learner):
    runs = [trained(name, learner, domains=("a",))[0] for name in (method, "sequential")]
    assert tiny.same_network(*runs)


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
def test_methods_that_cannot_forget(method, options, learner, network):
    run = tiny.finish(begin(method, learner, options, lr=0.05, eval_tasks=30, **network))
    assert metrics.bwt(run.scores()["matrix"]) == metrics.bwt(run.scores()["val_matrix"]) == 0


@pytest.mark.parametrize(
    ("method", "options"),
    [("constant-rate", {"rate": 0}), ("block-lr", {"hyper_lr": 0, "max_rate": 0, **NO_RECALIBRATION})],
)
def test_a_rate_of_zero_is_the_frozen_trunk(method, options, learner):
    frozen, _ = trained("frozen-trunk", learner)
    assert tiny.same_network(tiny.finish(begin(method, learner, options)), frozen)


def test_default_options_are_pinned(learner):
    # A trial's id leaves the defaults out, so changing one would give stored results another meaning.
    memory = {"memory_tasks": 6, "memory_bn_update": "own_domain"}
    options = {
        name: resolve({"protocol": "domains", "learner": learner, "method": name}).options
        for name in BUILT_IN["method"]
    }
    assert {name: own.model_dump() for name, own in options.items()} == {
        "sequential": {},
        "joint": {},
        "independent": {},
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

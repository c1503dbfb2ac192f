"""MAML against the library `higher`, on stock modules."""

import copy

import higher
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks import plain
from tests import tiny
from tests.tiny import close

STEPS, RATE = 3, 0.3


def stock(run):
    """The whole network as one module, in the order of the trunk's and the head's vectors."""
    network, config = run.network, run.config
    if config.backbone == "conv":
        layers = [
            plain.trunk(config.filters, config.depth, network.backbone.normalised),
            plain.head(config.filters),
        ]
    else:
        layers = [copy.deepcopy(network.module), nn.Linear(network.size, network.size)]
    model = nn.Sequential(*layers, nn.Linear(network.size, config.ways)).train()
    return tiny.fill(model, torch.cat([network.trunk, network.heads[0]]))


@pytest.mark.parametrize("first_order", [False, True])
@pytest.mark.parametrize(
    "network",
    [tiny.DOMAINS, tiny.DOMAINS | {"trunk_norm": "shared_bn"}, tiny.on(tiny.RESNET, tiny.DOMAINS)],
    ids=["conv", "normalised", "resnet12"],
)
def test_the_loss_and_its_gradient_are_those_of_higher(network, first_order):
    options = {"name": "maml", "inner_steps": STEPS, "inner_lr": RATE, "first_order": first_order}
    run = tiny.begin(network | {"learner": options})
    batch, model, ways = run.method.sample(), stock(run), run.config.ways
    expected, gradient = 0, 0
    for support, query in zip(batch.support, batch.query, strict=True):
        sgd = torch.optim.SGD(model.parameters(), RATE)
        with higher.innerloop_ctx(model, sgd, track_higher_grads=not first_order) as (fast, inner):
            for _ in range(STEPS):
                inner.step(F.cross_entropy(fast(support), plain.labels(support, ways)))
            loss = F.cross_entropy(fast(query), plain.labels(query, ways)) / len(batch)
            parts = torch.autograd.grad(loss, list(fast.parameters(time=-1 if first_order else 0)))
        expected, gradient = expected + loss, gradient + torch.cat([part.flatten() for part in parts])
    loss = run.learner.loss(batch)
    close(loss, expected)
    close(torch.cat(run.method.gradients(loss, run.method.trunk, run.method.head)), gradient, 1e-7)


def test_on_a_frozen_backbone_without_a_head_it_is_anil():
    frozen = tiny.on(tiny.RESNET | {"frozen": True}, tiny.DOMAINS | {"heads": "none", "queries": 3})
    maml, anil = (tiny.finish(tiny.begin(frozen | {"learner": name})) for name in ("maml", "anil"))
    close(maml.network.heads[0], anil.network.heads[0])
    assert maml.scores() == anil.scores()


def test_other_weights_stand_in_for_the_trunk():
    run = tiny.begin(tiny.DOMAINS | {"learner": "maml", "inner_steps": 1})
    batch, other = run.method.sample(), 0.3 * tiny.random_like(run.network.trunk)
    found = run.learner.loss(batch, trunk=other)
    run.network.trunk.detach().copy_(other)
    close(found, run.learner.loss(batch))

import itertools
import math

import pytest
import torch

from benchmarks import plain
from seqml.networks.trunk_heads import Norm
from tests import tiny
from tests.tiny import close


def hat(options=(), **settings):
    return tiny.domains("hat", {"period": 3, **dict(options)}, **settings)


def test_annealing_restarts_every_period():
    method = hat({"period": 200}).method
    for method.steps_done, s in [
        (0, 1 / 400),
        (199, 400),
        (200, 1 / 400),
        (300, 1 / 400 + 399.9975 * 100 / 199),
    ]:
        assert method.annealed() == pytest.approx(s)


def test_a_step_follows_the_equations():
    run = tiny.reach(hat({"s_max": 4, "period": 5}), 1)
    method, (trunk, heads) = run.method, tiny.plain_copy(run)
    used, e = method.stored_gates[0], method.e.detach().clone().requires_grad_()
    adams = torch.optim.Adam(trunk.parameters()), torch.optim.Adam([*heads[1].parameters(), e])
    masks = [1 - used[0].view(4, 1, 1, 1), 1 - used[0], torch.empty(4, 4, 1, 1, dtype=e.dtype), 1 - used[1]]
    for i, j in itertools.product(range(4), repeat=2):
        masks[2][i, j] = 1 - min(used[1, i], used[0, j])
    for s in (0.25, 0.25 + 3.75 / 4, 0.25 + 3.75 / 2):
        gates, batch = torch.sigmoid(s * e), tiny.peek(run, method.sample)

        def model(x, gates=gates):
            return heads[1](trunk[3:](trunk[:3](x) * gates[0].view(4, 1, 1)) * gates[1].view(4, 1, 1))

        loss = plain.protonet_loss(model, batch.support, batch.query, 3)
        (loss + 0.75 * (gates * (1 - used)).sum() / (1 - used).sum()).backward()
        with torch.no_grad():
            e.grad *= 4 / s * (torch.cosh(s * e) + 1) / (torch.cosh(e) + 1)
            before = [weight.clone() for weight in trunk.parameters()]
            for weight, mask in zip(trunk.parameters(), masks, strict=True):
                weight.grad *= mask
            for adam in adams:
                adam.step()
                adam.zero_grad()
            for weight, old, mask in zip(trunk.parameters(), before, masks, strict=True):
                weight.copy_(old + mask * (weight - old))
        run.advance()
    close(method.trunk, tiny.vector(trunk))
    close(method.e, e)


def test_binary_gates_keep_an_old_domains_embeddings_to_the_bit():
    run = tiny.reach(hat({"binarize": True}, lr=0.05), 1)
    images, trunk = run.method.sample(domain=0).query[0], run.network.trunk.detach().clone()

    def embeddings():
        head, gates = run.method.scoring(0)
        return run.network.embed(
            run.network.backbone.features(images, Norm.RUNNING, gates=gates), head, Norm.RUNNING
        )

    before = embeddings()
    tiny.finish(run)
    assert before.any() and torch.equal(embeddings(), before)
    assert not torch.equal(run.network.trunk, trunk)


def test_use_accumulates_and_embeddings_stay_bounded():
    method = tiny.reach(hat(lr=5.0), 2, 2).method
    assert torch.equal(method.used, torch.maximum(*method.stored_gates))
    assert method.e.abs().max() == 6


def test_a_full_trunk_costs_nothing_and_only_its_batch_norm_can_move():
    method = hat(trunk_norm="shared_bn").method
    method.used = torch.ones_like(method.used)
    assert method.newly_used(method.used) == 0
    parts = method.network.trunk_layout.split(method.plasticity(method.used))
    assert {name for name, part in parts.items() if part.any()} == {
        "0.scale",
        "0.shift",
        "1.scale",
        "1.shift",
    }


def test_compensation_stays_finite_in_float32():
    method = tiny.begin(tiny.DOMAINS | {"method": "hat"}, dtype=torch.float32).method
    method.e.detach().fill_(6)
    expected = (math.cosh(50) + 1) / (math.cosh(6) + 1)
    assert method.compensation(torch.tensor(400.0)).unique().item() == pytest.approx(expected, rel=1e-5)

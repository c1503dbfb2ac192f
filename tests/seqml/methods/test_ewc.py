import torch
from torch import nn

from benchmarks import plain
from tests import tiny
from tests.tiny import close


def ewc(options=(), **settings):
    return tiny.domains("ewc", {"fisher_tasks": 4, **dict(options)}, **settings)


def test_importance_is_the_mean_squared_gradient_of_single_episodes():
    run = tiny.reach(ewc(), 0, 3)
    trunk, heads = tiny.plain_copy(run)
    squares = []
    for episode in tiny.peek(run, lambda: [run.method.sample(1, stream="method") for _ in range(4)]):
        loss = plain.protonet_loss(nn.Sequential(trunk, heads[0]), episode.support, episode.query, 3)
        squares.append(
            torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(trunk.parameters()))]) ** 2
        )
    run.advance()
    close(run.method.fishers[0], torch.stack(squares).mean(0))
    close(run.method.anchors[0], tiny.vector(trunk))


def test_opposite_gradients_do_not_cancel(monkeypatch):
    method, signs = ewc().method, iter([1, -1, 1, -1])
    g = tiny.random_like(method.trunk)
    monkeypatch.setattr(method.learner, "loss", lambda batch, track: next(signs) * g.dot(method.trunk))
    close(method.fisher(), g**2)


def test_estimating_importance_leaves_the_network_and_the_episodes_alone():
    run = tiny.reach(ewc(trunk_norm="shared_bn"), 0, 3)

    def untouched():
        tensors = tiny.tree_leaves([run.network.tensors(), run.method.moments])
        return [tensor.tolist() for tensor in tensors], run.streams.state()["episodes"]

    before = untouched()
    run.method.end_domain()
    assert untouched() == before


def test_the_penalty_has_the_worked_minimiser():
    method = ewc({"strength": 7}).method
    target, anchor, fisher = (tiny.random_like(method.trunk, seed).abs() for seed in range(3))
    method.fishers, method.anchors = [fisher], [anchor]
    method.trunk.detach().copy_((target + 7 * fisher * anchor) / (1 + 7 * fisher))
    (gradient,) = method.gradients(
        (method.trunk - target).square().sum() / 2 + method.penalty(), method.trunk
    )
    close(gradient, torch.zeros_like(gradient))


def test_penalties_add_up_or_merge_into_the_latest_anchor_and_the_mean_importance():
    four = ["a", "grey", "b", "c"]
    apart, merged = (
        tiny.reach(ewc({"strength": 0, "merge": how}, domains=four), 3).method
        for how in ("per_domain", "mean")
    )
    assert (len(apart.fishers), len(merged.fishers)) == (3, 1)
    close(merged.fishers[0], sum(apart.fishers) / 3)
    close(merged.anchors[0], apart.anchors[2])
    method = tiny.reach(ewc({"strength": 6}), 2, 2).method
    terms = [
        f @ (method.trunk - anchor) ** 2 for f, anchor in zip(method.fishers, method.anchors, strict=True)
    ]
    close(method.penalty(), 3 * (terms[0] + terms[1]), 1e-14)

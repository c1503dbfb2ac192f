"""A-GEM, ER and MER."""

from collections import Counter

import pytest
import torch
from torch import nn

from benchmarks import plain
from seqml.methods.agem import project
from tests import tiny
from tests.tiny import close


def plain_gradient(trunk, heads, episodes):
    losses = [
        plain.protonet_loss(nn.Sequential(trunk, heads[e.domain]), e.support, e.query, 3) for e in episodes
    ]
    return torch.cat(
        [g.flatten() for g in torch.autograd.grad(sum(losses) / len(losses), list(trunk.parameters()))]
    )


def coming_gradients(run):
    """The trunk's gradients on the coming step's batch, and on its three remembered episodes."""
    method, (trunk, heads) = run.method, tiny.plain_copy(run)
    batch, remembered = tiny.peek(run, lambda: (method.sample(), method.memory.of_any(method.domain, 3)))
    return plain_gradient(trunk, heads, [batch]), plain_gradient(trunk, heads, remembered)


def gradient_given_to_adam(run):
    before = run.method.moments["trunk"]["m"].clone() if run.method.moments else 0
    run.advance()
    return (run.method.moments["trunk"]["m"] - 0.9 * before) / 0.1


def test_replay_draws_different_episodes_evenly_from_all_past_domains():
    memory = tiny.domains("er", {"memory_tasks": 2}).method.memory
    draws = [[(int(e.domain), e.query.sum().item()) for e in memory.of_any(2, 3)] for _ in range(200)]
    assert all(len(set(draw)) == 3 for draw in draws)
    counts = Counter(episode for draw in draws for episode in draw)
    assert sorted(domain for domain, _ in counts) == [0, 0, 1, 1]
    assert list(counts.values()) == pytest.approx([150] * 4, abs=25)
    assert len(memory.of_any(1, 3)) == 2


@pytest.mark.parametrize(
    ("g", "r", "expected"), [((1, -1), (0, 1), (1, 0)), ((1, 1), (0, 1), (1, 1)), ((1, -1), (0, 0), (1, -1))]
)
def test_worked_projections(g, r, expected):
    assert project(torch.tensor(g).float(), torch.tensor(r).float()).tolist() == list(expected)


def test_agem_gives_adam_the_projected_gradient():
    run, conflicts = tiny.reach(tiny.domains("agem", steps=8), 2), set()
    for _ in range(8):
        g, r = coming_gradients(run)
        conflicts.add(bool(g @ r < 0))
        close(gradient_given_to_adam(run), g - (g @ r) / (r @ r) * r if g @ r < 0 else g)
    assert conflicts == {True, False}


def whole_gradients(run):
    """With a shared head: all weights' gradients on the coming batch, and on its remembered episodes."""
    method, (trunk, heads) = run.method, tiny.plain_copy(run)
    batch, remembered = tiny.peek(run, lambda: (method.sample(), method.memory.of_any(method.domain, 3)))
    model = nn.Sequential(trunk, heads[0])
    return [plain_gradient(model, [nn.Identity()] * 3, episodes) for episodes in ([batch], remembered)]


@pytest.mark.parametrize("method", ["agem", "er"])
def test_the_memory_protects_a_shared_head_too(method):
    run, conflicts = tiny.reach(tiny.domains(method, steps=9, heads="shared"), 2, 1), set()
    moments = run.method.moments
    for _ in range(8):
        (g, r), before = whole_gradients(run), torch.cat([moments["trunk"]["m"], moments["head"]["m"]])
        conflicts.add(bool(g @ r < 0))
        run.advance()
        given = (torch.cat([moments["trunk"]["m"], moments["head"]["m"]]) - 0.9 * before) / 0.1
        close(given, g + r if method == "er" else g - min(g @ r, 0) / (r @ r) * r)
    assert conflicts == {True, False}


@pytest.mark.parametrize("method", ["agem", "er", "mer", "block-lr"])
def test_remembered_episodes_leave_shared_statistics_alone(method):
    runs = [
        tiny.reach(
            tiny.domains(method, {"memory_bn_update": update}, trunk_norm="shared_bn", heads="shared"), 2, 1
        )
        for update in ("own_domain", "none")
    ]
    assert tiny.same_network(*runs)


def test_er_adds_the_weighted_memory_gradient():
    run = tiny.reach(tiny.domains("er", {"replay_weight": 0.6}), 2)
    g, r = coming_gradients(run)
    close(gradient_given_to_adam(run), g + 0.6 * r)


@pytest.mark.parametrize("method", ["agem", "er", "mer"])
@pytest.mark.parametrize(("update", "moves"), [("own_domain", True), ("none", False)])
def test_replay_recalibrates_old_heads_only_if_asked(method, update, moves):
    run = tiny.reach(tiny.domains(method, {"memory_bn_update": update}), 1)
    before = run.network.head_stats.clone()
    run.advance()
    assert torch.equal(run.network.head_stats[0], before[0]) != moves
    assert torch.equal(run.network.head_stats[2], before[2])


@pytest.mark.parametrize(("beta", "gamma", "shared"), [(1, 1, False), (0.3, 0.6, False), (0.3, 0.6, True)])
def test_mer_follows_the_plain_loop(beta, gamma, shared):
    options = {"beta": beta, "gamma": gamma, "rounds": 2}
    run = tiny.reach(tiny.domains("mer", options, heads="shared" if shared else "per_domain"), 2)
    method, (trunk, heads) = run.method, tiny.plain_copy(run)
    for head, (mean, variance) in zip(heads, run.network.head_stats, strict=True):
        head[1].running_mean, head[1].running_var = mean.clone(), variance.clone()
    adam = torch.optim.Adam([*trunk.parameters(), *heads[-1].parameters()])
    tensors = [t for t in nn.ModuleList([trunk, *heads]).state_dict().values() if t.is_floating_point()]

    def pull_back(start, share):
        for tensor, old in zip(tensors, start, strict=True):
            tensor.copy_(old + share * (tensor - old))

    for _ in range(2):
        batch, remembered = tiny.peek(
            run, lambda: (method.sample(), [method.memory.of_any(2, 1) for _ in range(2)])
        )
        theta_0 = [tensor.clone() for tensor in tensors]
        for replayed in remembered:
            theta_1 = [tensor.clone() for tensor in tensors]
            for e in [batch.pick(0), batch.pick(1), *replayed]:
                head = heads[0 if shared else e.domain]
                head[1].track_running_stats = not (shared and e.remembered)
                plain.protonet_step(nn.Sequential(trunk, head), adam, e.support, e.query, 3)
            pull_back(theta_1, beta)
        pull_back(theta_0, gamma)
        run.advance()
    close(method.trunk, tiny.vector(trunk), 1e-8)
    close(method.head, tiny.vector(heads[-1]), 1e-7)
    close(run.network.head_stats[:, 1], torch.stack([head[1].running_var for head in heads]), 1e-8)


def test_mer_with_beta_zero_changes_nothing():
    assert tiny.same_network(tiny.finish(tiny.domains("mer", {"beta": 0, "rounds": 2})), tiny.domains())


def test_mer_at_its_smallest_is_one_scaled_sgd_step():
    run = tiny.domains(
        "mer", {"beta": 0.3, "gamma": 0.5, "rounds": 1, "optimizer": "sgd"}, meta_batch=1, lr=0.1
    )
    trunk, heads = tiny.plain_copy(run)
    g = plain_gradient(trunk, heads, [tiny.peek(run, run.method.sample)])
    run.advance()
    close(run.network.trunk, tiny.vector(trunk) - 0.1 * 0.3 * 0.5 * g)

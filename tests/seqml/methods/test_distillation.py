"""LwF and DER, against stock modules."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks import plain
from tests import tiny
from tests.tiny import close

NETWORKS = [{}, {"trunk_norm": "shared_bn", "heads": "shared"}]


def plain_networks(run):
    """The trunk, and the whole network of each domain, with the run's running statistics."""
    trunk, heads = tiny.plain_copy(run)
    norms = [layer for layer in nn.Sequential(trunk, *heads).modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm, stats in zip(norms, [*run.network.backbone.stats, *run.network.head_stats], strict=True):
        norm.running_mean, norm.running_var = stats.clone()
    return trunk, [nn.Sequential(trunk, heads[domain % len(heads)]) for domain in range(3)]


def logits(network, batch):
    """(all queries, ways)"""
    support, query = (network(x.flatten(0, 1)).flatten(1) for x in (batch.support, batch.query))
    prototypes = support.view(len(batch), 3, 2, -1).mean(2)
    return -torch.cdist(query.view(len(batch), 9, -1), prototypes).square().flatten(0, 1)


def check_step(run, trunk, expected):
    """The coming step has that loss, and gives Adam its gradient."""
    gradient = torch.cat([g.flatten() for g in torch.autograd.grad(expected, list(trunk.parameters()))])
    before = run.method.moments["trunk"]["m"].clone()
    close(run.method.step(), expected)
    close((run.method.moments["trunk"]["m"] - 0.9 * before) / 0.1, gradient)


def ended(run, domain):
    return plain_networks(tiny.reach(run, domain, run.config.steps))[1][: domain + 1]


@pytest.mark.parametrize("network", NETWORKS)
def test_lwf_holds_every_past_head_to_the_previous_network(network):
    run = tiny.domains("lwf", {"distil_weight": 0.7, "temperature": 3}, lr=0.02, **network)
    run.network.head_stats[:, 1] = 0.01  # A few steps leave the variances near 1, and so the logits near 0.
    teachers = ended(run, 1)[: 1 if network else 2]
    trunk, students = plain_networks(tiny.reach(run, 2, 2))
    batch = tiny.peek(run, run.method.sample)
    current = plain.protonet_loss(students[2], batch.support, batch.query, 3)
    divergences = [
        F.kl_div(
            (logits(student.eval(), batch) / 3).log_softmax(1),
            (logits(teacher.eval(), batch) / 3).softmax(1),
            reduction="batchmean",
        )
        for teacher, student in zip(teachers, students, strict=False)
    ]
    assert min(divergences) > 1e-6
    check_step(run, trunk, current + 0.7 * sum(divergences))


@pytest.mark.parametrize("network", NETWORKS)
def test_der_holds_each_episode_to_the_logits_that_its_domain_left(network):
    options = {"logit_weight": 0.3, "replay_weight": 0.6, "memory_tasks": 2}
    run = tiny.domains("der", options, lr=0.02, **network)
    then = [ended(run, domain)[domain] for domain in (0, 1)]
    trunk, now = plain_networks(tiny.reach(run, 2, 1))
    batch, remembered = tiny.peek(run, lambda: (run.method.sample(), run.method.memory.of_any(2, 3)))
    expected = plain.protonet_loss(now[2], batch.support, batch.query, 3)
    for e in remembered:
        expected += 0.3 * F.mse_loss(logits(now[e.domain], e), logits(then[e.domain], e)) / 3
        expected += 0.6 * plain.protonet_loss(now[e.domain], e.support, e.query, 3) / 3
    check_step(run, trunk, expected)


@pytest.mark.parametrize("learner", ["protonet", "anil", "maml"])
@pytest.mark.parametrize("method", ["lwf", "der"])
def test_a_network_that_has_not_moved_pays_nothing(method, learner):
    short = {} if learner == "protonet" else {"inner_steps": 1}
    run = tiny.reach(tiny.domains(method, learner=learner, steps=1, eval_tasks=1, **short), 1)
    batch = run.method.sample()
    close(run.method.loss(batch), run.learner.loss(batch))


def test_dropout_is_no_drift_from_the_teacher(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layers = "Flatten(), Linear(3 * 17**2, 6), Dropout(0.5)"
    (tmp_path / "net.py").write_text(f"from torch.nn import *\ndef build():\n    return Sequential({layers})")
    settings = tiny.on("net:build", tiny.DOMAINS | {"method": "lwf", "steps": 1, "eval_tasks": 1})
    run = tiny.reach(tiny.begin(settings), 1)
    batch = run.method.sample()
    close(run.method.distillation(batch, run.learner.features(batch)), 0)


def test_der_with_labels_alone_is_er():
    der = tiny.finish(tiny.domains("der", {"logit_weight": 0, "replay_weight": 1}))
    er = tiny.finish(tiny.domains("er"))
    close(der.network.trunk, er.network.trunk, 1e-8)
    close(der.network.head_stats, er.network.head_stats, 1e-6)

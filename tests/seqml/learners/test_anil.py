import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks import plain
from seqml.protocols.resolving import resolve
from seqml.rng import Streams
from tests import tiny
from tests.tiny import close


def anil(**settings):
    return tiny.domains(learner="anil", inner_lr=0.3, inner_steps=2, **settings)


def plain_anil(run):
    trunk = tiny.fill(plain.trunk(4, 2, run.network.backbone.normalised), run.network.trunk)
    head = tiny.fill(nn.Sequential(plain.head(4), nn.Linear(16, 3)), run.network.heads[0])
    return nn.Sequential(trunk, head[0]), head[1]


def plain_loss(body, linear, support, queries, second_order=True):
    """One episode, adapted by autograd; the mean loss over several query sets."""
    x, fast = body(support), list(linear.parameters())
    for _ in range(2):
        loss = F.cross_entropy(F.linear(x, *fast), plain.labels(support, 3))
        gradients = torch.autograd.grad(loss, fast, create_graph=second_order, retain_graph=True)
        fast = [weight - 0.3 * gradient for weight, gradient in zip(fast, gradients, strict=True)]
    return sum(F.cross_entropy(F.linear(body(q), *fast), plain.labels(q, 3)) for q in queries) / len(queries)


@pytest.mark.parametrize("first_order", [False, True])
@pytest.mark.parametrize("trunk_norm", ["none", "shared_bn"])
def test_loss_and_gradient_follow_the_plain_loop(first_order, trunk_norm):
    run = anil(first_order=first_order, trunk_norm=trunk_norm)
    batch, (body, linear) = run.method.sample(), plain_anil(run)
    pairs = zip(batch.support, batch.query, strict=True)
    expected = (
        sum(plain_loss(body, linear, support, [query], not first_order) for support, query in pairs) / 2
    )
    gradients = torch.autograd.grad(expected, [*body.parameters(), *linear.parameters()])
    loss = run.learner.loss(batch)
    close(loss, expected)
    close(
        torch.cat(run.method.gradients(loss, run.method.trunk, run.method.head)),
        torch.cat([g.flatten() for g in gradients]),
    )


@pytest.mark.parametrize("first_order", [False, True])
def test_only_the_second_order_gradient_matches_finite_differences(first_order):
    run = anil(first_order=first_order)
    batch, trunk = run.method.sample(), run.network.trunk
    direction = tiny.random_like(trunk)
    expected = tiny.slope(lambda weights: run.learner.loss(batch, trunk=weights), trunk, direction, 1e-7)
    (gradient,) = run.method.gradients(run.learner.loss(batch), trunk)
    assert (gradient.dot(direction).item() == pytest.approx(expected.item(), rel=1e-5)) != first_order


def test_one_step_from_zero_gives_centred_prototypes():
    run = tiny.domains(learner="anil", inner_lr=0.3, inner_steps=1)
    run.network.heads[0].detach().zero_()
    support = tiny.random_like(torch.empty(1, 6, 16))
    kernel, bias = run.learner.adapt(tiny.episodes(support, support))
    prototypes = support.view(3, 2, 16).mean(1)
    close(kernel[0], 0.3 / 3 * (prototypes - prototypes.mean(0)))
    close(bias, torch.zeros(1, 1, 3))


def test_the_inter_domain_loss_scores_both_query_sets_after_adapting_to_one_support():
    run = anil()
    own, other = (run.method.sample(1, domain) for domain in (0, 1))
    expected = plain_loss(*plain_anil(run), own.support[0], [own.query[0], other.query[0]])
    close(run.learner.inter_loss(run.learner.features(own), run.learner.features(other)), expected)


def test_the_papers_network():
    config = resolve({"protocol": "domains", "learner": "anil"})
    network = config.definition("learner")(config, Streams(0, torch.device("cpu"), torch.float32)).network
    assert (len(network.trunk), len(network.heads[0])) == (42_912, 26_885)

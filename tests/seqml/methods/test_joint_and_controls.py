import pytest
import torch
from torch import nn

from benchmarks import plain
from seqml.protocols.resolving import resolve
from tests import tiny
from tests.tiny import close


@pytest.mark.parametrize("heads", ["per_domain", "shared"])
def test_joint_descends_the_mean_of_the_domains_losses(heads):
    run = tiny.domains("joint", steps=1, heads=heads)
    trunk, own = tiny.plain_copy(run)
    adam = torch.optim.Adam(nn.ModuleList([trunk, *own]).parameters())
    for _ in range(3):
        adam.zero_grad()
        for d, batch in enumerate(tiny.peek(run, lambda: [run.method.sample(domain=n) for n in range(3)])):
            (
                plain.protonet_loss(nn.Sequential(trunk, own[d % len(own)]), batch.support, batch.query, 3)
                / 3
            ).backward()
        adam.step()
        run.advance()
    close(run.network.trunk, tiny.vector(trunk), 1e-8)
    # A bias under batch norm has no gradient but rounding error, which Adam magnifies.
    close(torch.cat(tiny.heads(run.network)), tiny.vector(nn.ModuleList(own)), 1e-7)
    run.advance()
    assert run.finished


def test_joint_has_one_row_and_no_order():
    result = tiny.result(tiny.DOMAINS | {"method": "joint"})
    assert [len(row) for row in result.scores["matrix"]] == [3]
    assert (result.metrics["bwt"], result.metrics["learning_acc"]) == (None, None)
    assert resolve(result.config) == resolve(result.config | {"domains": ["grey", "b", "a"]})


def test_joint_equal_is_joint_on_the_episodes_of_a_sequence():
    equal, joint = (tiny.finish(run) for run in (tiny.domains("joint-equal"), tiny.domains("joint", steps=1)))
    assert tiny.same_network(equal, joint)
    assert equal.streams.state()["episodes"] == tiny.finish(tiny.domains()).streams.state()["episodes"]


@pytest.mark.parametrize("network", [{}, {"trunk_norm": "shared_bn", "heads": "shared"}])
def test_independent_gives_each_domain_what_training_on_it_alone_gives(network):
    settings = {"lr": 0.05, "eval_tasks": 20, **network}
    run = tiny.finish(tiny.domains("independent", **settings))
    for domain in range(3):
        alone = tiny.domains(**settings)
        for past in range(3 * domain):
            alone.method.sample(domain=past // 3)
        alone.method.domain = domain
        for _ in range(3):
            alone.method.step()
        own = run.method.scored_by(domain) or run.network
        assert torch.equal(own.trunk, alone.network.trunk)
        assert {row[domain] for row in run.scores()["matrix"][domain:]} == {alone.accuracy("test", domain)}


def test_fixfirst_scores_every_domain_with_the_first_network():
    run, first = tiny.finish(tiny.domains("fixfirst")), tiny.reach(tiny.domains(), 1)
    assert tiny.same_network(run, first)
    first.method.domain = 2
    first.network.head(2).detach().copy_(first.network.heads[0])
    first.network.head_stats[2] = first.network.head_stats[0]
    assert run.scores()["matrix"][2][2] == first.accuracy("test", 2)


def test_the_frozen_trunk_still_trains_heads():
    run = tiny.reach(tiny.domains("frozen-trunk"), 1)
    trunk, head = run.network.trunk.detach().clone(), run.network.heads[1].detach().clone()
    tiny.finish(run)
    assert torch.equal(run.network.trunk, trunk)
    assert not torch.equal(run.network.heads[1], head)


def test_the_constant_rate_applies_from_the_second_domain():
    run = tiny.domains("constant-rate", {"rate": 1e-5})
    for domain, rate in enumerate([1e-3, 1e-5, 1e-5]):
        before = tiny.reach(run, domain).network.trunk.detach().clone()
        run.advance()
        # Adam's first step moves a weight by the rate.
        assert (run.network.trunk - before).abs().max().item() == pytest.approx(rate, rel=1e-5)


def test_a_frozen_trunk_trains_heads_on_the_features_that_scoring_sees():
    run = tiny.reach(tiny.domains("frozen-trunk", trunk_norm="shared_bn"), 1)
    trunk, heads = tiny.plain_copy(run)
    for norm, (mean, variance) in zip(trunk[1::4], run.network.backbone.stats, strict=True):
        norm.running_mean, norm.running_var = mean, variance
    batch = tiny.peek(run, run.method.sample)
    expected = plain.protonet_loss(nn.Sequential(trunk.eval(), heads[1]), batch.support, batch.query, 3)
    close(run.method.step(), expected)

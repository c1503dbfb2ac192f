import copy
import math
from dataclasses import replace

import pytest
import torch
from torch import nn

from benchmarks import plain
from seqml.networks.trunk_heads import TrunkHeads
from seqml.plugins.registry import BUILT_IN
from seqml.protocols.resolving import resolve
from seqml.rng import Streams, generator
from tests import tiny
from tests.tiny import close


def evaluation_episodes(run, part, domain):
    sampler = run.samplers[part][domain]
    index = torch.from_numpy(sampler.indices(generator("evaluation", part), run.config.eval_tasks))
    return [(episode.support, episode.query) for episode in map(sampler.episodes, index.split(1))]


@pytest.mark.parametrize(
    "network",
    [
        {},
        {"bn_eval": "batch"},
        {"trunk_norm": "shared_bn"},
        {"trunk_norm": "shared_bn", "heads": "shared", "bn_eval": "batch"},
    ],
    ids=str,
)
def test_sequential_training_and_scoring_follow_the_plain_loop(network):
    run = tiny.domains(lr=0.01, steps=4, **network)
    trunk, heads = tiny.plain_copy(run)
    models = [nn.Sequential(trunk, heads[d % len(heads)]) for d in range(3)]
    expected = {"matrix": [], "val_matrix": []}
    for domain, model in enumerate(models):
        adam = torch.optim.Adam(model.train().parameters(), lr=0.01)
        for _ in range(4):
            batch = tiny.peek(run, run.method.sample)
            plain.protonet_step(model, adam, batch.support, batch.query, 3)
            run.advance()
        run.advance()
        close(run.network.trunk, tiny.vector(trunk), 1e-7)
        close(run.network.head(domain), tiny.vector(model[1]), 1e-7)
        for part, name in (("test", "matrix"), ("val", "val_matrix")):
            scoring = [copy.deepcopy(m).train(run.config.bn_eval == "batch") for m in models[: domain + 1]]
            row = [
                plain.protonet_accuracy(m, evaluation_episodes(run, part, d), 3)
                for d, m in enumerate(scoring)
            ]
            expected[name].append(pytest.approx(row))
    assert run.scores() == expected


def test_the_papers_network_and_its_initialisation():
    streams = Streams(0, torch.device("cpu"), torch.float32)
    network = TrunkHeads(resolve({"protocol": "domains"}), streams, lambda size, rng: {})
    assert (len(network.trunk), [len(head) for head in tiny.heads(network)]) == (112_576, [37_056] * 5)
    ours, pending = network.trunk_layout.split(network.trunk), plain.trunk(64, 4)
    for name, layer in (("0.kernel", pending[0].weight), ("1.kernel", pending[3].weight)):
        assert ours[name].abs().max().item() == pytest.approx(layer.abs().max().item(), rel=0.02)
    assert not torch.equal(network.heads[0], network.head(1))


def test_a_head_is_made_when_its_domain_comes_and_starts_alike_whenever_it_is_made():
    run, early = tiny.domains(learner="anil"), tiny.domains(learner="anil").network
    initial = {domain: early.head(domain) for domain in (2, 1, 0)}
    for domain in range(3):
        tiny.reach(run, domain)
        assert list(run.network.heads) == list(range(domain + 1))
        assert run.network.head(domain).equal(initial[domain])
        assert list(tiny.reach(run, domain, 3).network.heads) == list(range(domain + 1))


@pytest.mark.parametrize("learner", BUILT_IN["learner"])
def test_a_loss_follows_the_labels_of_shuffled_queries(learner):
    run, order = tiny.domains(learner=learner), torch.tensor([4, 8, 0, 6, 2, 1, 7, 5, 3])

    def losses(*batches):
        own, other = map(run.learner.features, batches)
        return torch.stack([run.learner.loss(batches[0]), run.learner.inter_loss(own, other)])

    batches = [run.method.sample(1, domain) for domain in (0, 1)]
    mislabelled = [replace(batch, query=batch.query[:, order]) for batch in batches]
    shuffled = [replace(batch, query_labels=batch.query_labels[order]) for batch in mislabelled]
    close(losses(*shuffled), losses(*batches))
    assert not losses(*mislabelled).isclose(losses(*batches)).any()


def test_protonet_is_a_linear_classifier_of_its_prototypes():
    learner = tiny.domains().learner
    embedded = tiny.episodes(
        tiny.random_like(torch.empty(2, 6, 5), 1), tiny.random_like(torch.empty(2, 9, 5), 2)
    )
    prototypes = (embedded.support[:, 0::2] + embedded.support[:, 1::2]) / 2
    linear = embedded.query @ (2 * prototypes).mT - prototypes.square().sum(2)[:, None]
    close(learner.logits(embedded).softmax(2), linear.softmax(2))


def test_constant_embeddings_give_the_losses_of_chance():
    run = tiny.domains()
    run.network.heads[0].detach().zero_()
    own, other = (run.learner.features(run.method.sample(1, domain)) for domain in (0, 1))
    close(run.learner.head_loss(own), math.log(3))
    close(run.learner.inter_loss(own, other), math.log(6))


def test_an_episode_merged_with_its_copy_costs_ln_2_more():
    run = tiny.domains()
    own = run.learner.features(run.method.sample(1))
    close(run.learner.inter_loss(own, replace(own, domain=1)), run.learner.head_loss(own) + math.log(2))


def test_the_inter_domain_loss_ignores_the_other_domains_head():
    run = tiny.domains()
    own, other = (run.learner.features(run.method.sample(1, domain)) for domain in (0, 1))
    before = run.learner.inter_loss(own, other)
    run.network.head(1).detach().mul_(-3)
    assert run.learner.inter_loss(own, other) == before


def test_a_domains_episodes_ignore_the_seed_the_method_and_its_position():
    first = tiny.begin(tiny.DOMAINS | {"domains": ["a", "b"]}, seed=0)
    second = tiny.begin(tiny.DOMAINS | {"domains": ["b", "a"], "method": "block-lr"}, seed=9)
    second.method.domain = 1
    second.network.trunk.detach().copy_(first.network.trunk)
    second.network.head(1).detach().copy_(first.network.heads[0])
    assert first.accuracy("test", 0) == second.accuracy("test", 1) != second.accuracy("val", 1)


def test_only_omniglot_gains_rotated_classes():
    run = tiny.domains(domains=["omniglot", "a"])
    assert [[sampler.rotate for sampler in row] for row in run.samplers.values()] == [[True, False]] * 3
    assert not tiny.domains(domains=["omniglot"], rotations=False).samplers["test"][0].rotate

"""Anchored replay: its dealing against the memory's own episodes, and its loss against stock modules."""

from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks import plain
from seqml.data.dataset import Split
from seqml.data.episodes import Sampler
from tests import tiny
from tests.tiny import close


def hands(episode):
    """For each class of an episode, its five images as bytes: two of the support, then three queries."""
    both = torch.cat([episode.support[0].unflatten(0, (3, 2)), episode.query[0].unflatten(0, (3, 3))], 1)
    return [[image.numpy().tobytes() for image in hand] for hand in both]


def test_a_dealt_episode_has_different_classes_of_one_past_domain_and_no_image_beyond_the_memory():
    run = tiny.domains("anchored-er", {"memory_tasks": 4})
    memory, class_of = run.method.memory, {}
    for domain, sampler in enumerate(run.samplers["train"]):
        for place, image in enumerate(sampler.inputs(sampler.items(torch.arange(7 * 8)))):
            class_of[image.numpy().tobytes()] = domain, place // 8
    slot_of = {frozenset(hand): n for n in range(8) for hand in hands(memory.at(torch.tensor([n])))}

    dealt = [memory.dealt(2) for _ in range(300)]
    for episode in dealt:
        classes = [{class_of[image] for image in hand} for hand in hands(episode)]
        assert list(map(len, classes)) == [1, 1, 1] and len(set.union(*classes)) == 3
        assert {domain for domain, _ in set.union(*classes)} == {int(episode.domain)}
        assert episode.remembered
    every = [hand for episode in dealt for hand in hands(episode)]
    assert set(map(frozenset, every)) == set(slot_of)
    assert Counter(int(episode.domain) for episode in dealt)[0] == pytest.approx(150, abs=30)
    assert any(len({slot_of[frozenset(hand)] for hand in hands(episode)}) == 3 for episode in dealt)
    assert {image for hand in every for image in hand[:2]} == {image for hand in every for image in hand[2:]}


def test_an_images_class_is_found_among_unequal_and_turned_classes():
    split = Split(np.zeros((6, 2, 2, 1), np.uint8), (1, 3, 2), ("a", "b", "c"))
    sampler = Sampler(split, 1, 1, 0, True, 3, torch.device("cpu"), torch.float32)
    expected = [3 * turn + own for turn in range(4) for own in (0, 1, 1, 1, 2, 2)]
    assert sampler.classes(np.arange(24)).tolist() == expected


@pytest.mark.parametrize(("share", "most"), [(0, 0), (1 / 16, 1), (0.12, 2)])
def test_each_replayed_image_is_shifted_in_its_own_way(share, most):
    run = tiny.reach(tiny.domains("anchored-er", {"shift": share}, steps=1, eval_tasks=1), 1)
    seen, span = set(), range(-3, 4)
    for _ in range(12):
        dealt, shifted = tiny.peek(run, lambda: run.method.memory.dealt(1)), run.method.replayed()
        before, after = (torch.cat([e.support[0], e.query[0]]) for e in (dealt, shifted))
        padded = F.pad(before, (3, 3, 3, 3), "replicate")
        found = {
            (down, right): (padded[..., 3 + down : 20 + down, 3 + right : 20 + right] == after).all((1, 2, 3))
            for down in span
            for right in span
        }
        assert (sum(found.values()) == 1).all()
        seen |= {offset for offset, images in found.items() if images.any()}
    assert seen == {(down, right) for down in span for right in span if max(abs(down), abs(right)) <= most}


@pytest.mark.parametrize("network", [{}, {"trunk_norm": "shared_bn", "heads": "shared"}])
def test_a_step_descends_the_replay_loss_and_the_drift_from_the_trunk_as_the_domain_began(network):
    options = {"anchor_weight": 2.5, "replay_weight": 0.6, "replay_tasks": 3}
    run = tiny.domains("anchored-er", options, lr=0.02, **network)
    anchor, _ = tiny.plain_copy(tiny.reach(run, 1, run.config.steps))
    trunk, heads = tiny.plain_copy(tiny.reach(run, 2, 2))
    method = run.method
    batch, replayed = tiny.peek(run, lambda: (method.sample(), [method.replayed() for _ in range(3)]))

    def loss(episode):
        network = nn.Sequential(trunk, heads[int(episode.domain) % len(heads)])
        return plain.protonet_loss(network, episode.support, episode.query, 3)

    expected = loss(batch)
    for e in replayed:
        now, then = (torch.cat([net(e.support[0]), net(e.query[0])]) for net in (trunk, anchor))
        drift = (torch.dist(now, then) / then.norm()) ** 2
        assert drift > 1e-4
        expected = expected + (0.6 * loss(e) + 2.5 * drift) / 3
    gradient = torch.cat([g.flatten() for g in torch.autograd.grad(expected, list(trunk.parameters()))])
    before = method.moments["trunk"]["m"].clone()
    close(method.step(), expected)
    close((method.moments["trunk"]["m"] - 0.9 * before) / 0.1, gradient)


def test_features_that_are_all_zero_give_a_finite_loss():
    run = tiny.reach(tiny.domains("anchored-er", steps=1, eval_tasks=1), 1)
    run.method.anchor.zero_()
    run.method.trunk.detach().zero_()
    assert run.method.step().isfinite() and run.method.trunk.isfinite().all()

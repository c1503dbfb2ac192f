"""`method.memory_size`: one memory for the whole stream."""

from collections import Counter

import numpy as np
import pytest
import torch

from seqml.errors import InputError
from seqml.methods.reservoir import Reservoir
from seqml.rng import Streams
from tests import tiny

SHORT = {"steps": 2, "eval_tasks": 1, "score_every": 3, "image_size": 9}


def held(memory):
    return [memory.at(torch.tensor([slot])) for slot in range(memory.held)]


def content(episode):
    return int(episode.domain), torch.cat([episode.support, episode.query], 1).numpy().tobytes()


def steps(run):
    """Take each step, and then yield its episodes."""
    for domain, length in enumerate(run.config.lengths):
        for step in range(length):
            batch = tiny.peek(tiny.reach(run, domain, step), run.method.sample)
            run.advance()
            yield [batch.pick(episode) for episode in range(len(batch))]


def test_each_episode_ends_in_it_with_equal_probability():
    sampler, kept = tiny.domains(**SHORT).samplers["train"][0], Counter()
    index = torch.from_numpy(sampler.indices(np.random.default_rng(0), 6))
    for seed in range(600):
        streams = Streams(seed, sampler.device, sampler.dtype)
        memory = Reservoir([sampler] * 6, streams, 2, lambda episodes, stream: episodes, hidden=False)
        for domain, episode in enumerate(index.split(1)):
            memory.offer(domain, [episode])
        kept.update(memory.domains(6))
    assert [kept[domain] for domain in range(6)] == pytest.approx([200] * 6, abs=35)  # three deviations


def test_it_holds_different_episodes_that_were_trained_on_and_changes_none_of_those():
    run, trained = tiny.domains("er", {"memory_size": 5, "replay_tasks": 1}, **SHORT), []
    for episodes in steps(run):
        trained += map(content, episodes)
        kept = {*map(content, held(run.method.memory))}
        assert len(kept) == min(5, len(trained)) and kept <= {*trained}
    assert kept != {*trained[:5]}
    assert trained == [content(episode) for step in steps(tiny.domains(**SHORT)) for episode in step]


@pytest.mark.parametrize("method", ["er", "der", "anchored-er", "agem", "mer", "block-lr"])
def test_methods_go_on_when_it_has_lost_a_domain_or_all_past_ones(method):
    options = {"memory_size": 2} | ({"rounds": 1} if method == "mer" else {})
    settings = tiny.DOMAINS | SHORT | {"steps": 1, "domain_steps": {"grey": 2, "b": 3}}
    run, replayable = tiny.begin(settings | {"method": {"name": method, **options}}, seed=1), []
    for _ in steps(run):
        memory, now = run.method.memory, run.method.domain
        replayable.append(memory.domains(now))
        assert replayable[-1] == sorted({int(episode.domain) for episode in held(memory)} - {now})
    assert [1] in replayable and replayable[-1] == []
    with pytest.raises(InputError, match="episodes that it does not hold"):
        memory.of_any(2, 1)


def test_with_known_boundaries_only_past_domains_are_drawn_or_dealt_from():
    run = tiny.reach(tiny.domains("er", {"memory_size": 9, "replay_tasks": 1}, **SHORT), 1, 1)
    memory = run.method.memory
    past = [episode for episode in held(memory) if episode.domain == 0]
    assert (len(past), memory.held) == (4, 6)
    assert sorted(map(content, memory.of_any(1, 9))) == sorted(map(content, past))
    images = torch.cat([x[0] for episode in past for x in (episode.support, episode.query)])
    assert all((images == image).flatten(1).all(1).any() for image in memory.dealt(1).query[0])


def test_der_keeps_for_each_episode_the_logits_that_it_had_on_entering():
    run, entered = tiny.domains("der", {"memory_size": 3, "replay_tasks": 1}, **SHORT, lr=0.05), {}
    before = []
    for episodes in steps(run):
        for stored, episode in zip(run.method.stored, before, strict=True):
            tiny.close(stored, entered[content(episode)][0])
        entered |= {content(episode): run.method.logits(episode, track=False) for episode in episodes}
        before = held(run.method.memory)
    assert {int(episode.domain) for episode in before} != {0}

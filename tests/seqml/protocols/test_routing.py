"""`test_domain: hidden`: an episode's support set decides what scores it."""

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks import plain
from seqml.errors import InputError
from seqml.methods.base import Method
from seqml.protocols.resolving import resolve
from seqml.rng import generator
from seqml.runtime.trial import run_trial
from tests import tiny
from tests.seqml.protocols.test_domains import evaluation_episodes

KNOWN = tiny.DOMAINS | {"steps": 2, "meta_batch": 1, "eval_tasks": 4, "image_size": 9, "lr": 0.05}
ROUTED = KNOWN | {"test_domain": "hidden"}


def on_tinted_data(settings):
    config = resolve(settings)
    return run_trial(config, 0, tiny.tinted(config))


@pytest.mark.parametrize("method", ["hat", "independent"])
def test_a_router_that_is_always_right_gives_the_figures_of_a_known_domain(monkeypatch, method):
    monkeypatch.setattr(Method, "route", lambda self, support: support.sum((0, 2, 3)).argmax())
    known, routed = (on_tinted_data(settings | {"method": method}) for settings in (KNOWN, ROUTED))
    assert routed.metrics == known.metrics | {"routing_acc": 100, "val_routing_acc": 100}
    assert routed.scores == known.scores | {"routing": [100] * 3, "val_routing": [100] * 3}
    assert routed.weights == known.weights


def test_a_constant_router_gives_the_figures_of_that_head(monkeypatch):
    monkeypatch.setattr(Method, "route", lambda self, support: 0)
    routed = tiny.result(ROUTED)
    assert routed.scores["routing"] == [100, 0, 0]
    assert routed.metrics["routing_acc"] == pytest.approx(100 / 3)
    monkeypatch.setattr(Method, "scoring", lambda self, domain: (0, None))
    assert routed.scores["matrix"] == tiny.result(KNOWN).scores["matrix"]


def test_a_domain_that_comes_back_is_routed_to_its_latest_visit():
    run = tiny.finish(tiny.begin(ROUTED | {"domains": ["a", "a"]}))
    assert {run.method.route(support) for support in run.method.sample(8, domain=0).support} == {1}


def test_by_default_each_episode_takes_the_head_of_the_nearest_mean_of_untrained_features():
    run = tiny.begin(ROUTED | {"bn_eval": "batch", "eval_tasks": 10, "score_every": 3, "unseen": ["c"]})
    untrained, _ = tiny.plain_copy(run)
    trunk, heads = tiny.plain_copy(tiny.finish(run))

    def mean(support):
        return untrained(support.flatten(0, 1)).detach().numpy().mean(0).ravel()

    def training_mean(sampler):
        return mean(sampler.episodes(torch.from_numpy(sampler.indices(generator("routing"), 20))).support)

    means, accuracies, routing = np.array([*map(training_mean, run.samplers["train"][:3])]), [], []
    for domain in range(4):
        episodes = evaluation_episodes(run, "test", domain)
        chosen = [np.linalg.norm(means - mean(support), axis=1).argmin() for support, _ in episodes]
        pairs = zip(chosen, episodes, strict=True)
        each = [plain.protonet_accuracy(nn.Sequential(trunk, heads[n]), [episode], 3) for n, episode in pairs]
        accuracies.append(np.mean(each))
        routing.append(10 * chosen.count(domain))
    assert run.scores()["matrix"][-1] + run.scores()["unseen"] == pytest.approx(accuracies)
    assert run.scores()["routing"] == routing[:3]
    assert {*routing} - {0, 100}


@pytest.mark.slow
def test_independent_with_adapters_is_a_routed_method():
    backbone = {"name": "mlp", "widths": [16], "lora": 2}
    known, routed = (
        on_tinted_data(tiny.on(backbone, settings | {"method": "independent"}))
        for settings in (KNOWN, ROUTED)
    )
    assert (routed.metrics["routing_acc"], routed.scores["matrix"]) == (100, known.scores["matrix"])


@pytest.mark.parametrize("answer", [1, -1, 0.0, None, torch.zeros(2, dtype=torch.long)], ids=str)
def test_an_answer_that_is_no_domain_so_far_is_refused(monkeypatch, answer):
    monkeypatch.setattr(Method, "route", lambda self, support: answer)
    with pytest.raises(InputError, match=r"route\(\) should return a domain from 0 to 0"):
        tiny.result(ROUTED | {"steps": 1})

"""How work is cut into pieces changes no result."""

import pytest
import torch

from seqml.networks.fast import layers, lockstep, lookup
from seqml.rng import generator
from tests import tiny
from tests.tiny import TASKS, close


@pytest.mark.parametrize("dataset", ["grey", "colour"])
def test_sequences_that_advance_together_keep_their_own_statistics(dataset, monkeypatch):
    settings = TASKS | {"dataset": dataset, "meta_batch": 3, "eval_runs": 3}
    alone = tiny.finish(tiny.begin(settings))
    monkeypatch.setattr(lockstep, "is_gpu", lambda device: True)
    together = tiny.begin(settings)
    close(tiny.finish(together).phi, alone.phi)
    assert together.scores() == alone.scores()


@pytest.mark.parametrize("network", [{}, {"trunk_norm": "shared_bn"}, {"learner": "anil"}], ids=str)
def test_a_trunk_in_chunks_trains_alike(network, monkeypatch):
    whole = tiny.finish(tiny.domains("hat", **network))
    monkeypatch.setattr(layers, "CPU_CHUNK_BYTES", 20_000)
    chunked = tiny.finish(tiny.domains("hat", **network))
    close(chunked.network.trunk, whole.network.trunk, 1e-8)
    assert chunked.scores() == whole.scores()


@pytest.mark.parametrize("table_bytes", [10**9, 4000, 1])
@pytest.mark.parametrize("trunk_norm", ["none", "shared_bn"])
@pytest.mark.parametrize("settings", [{}, {"bn_eval": "batch"}, {"learner": "anil"}], ids=str)
def test_scoring_equals_one_episode_at_a_time(settings, trunk_norm, table_bytes, monkeypatch):
    run = tiny.domains(domains=["omniglot"], eval_tasks=21, trunk_norm=trunk_norm, **settings)
    tiny.reach(run, 0, 3)
    sampler, learner, right = run.samplers["test"][0], run.learner, 0
    for index in torch.from_numpy(sampler.indices(generator("evaluation", "test"), 21)).split(1):
        features = learner.frozen_features(sampler.episodes(index))
        if run.config.bn_eval == "batch":
            embedded = learner.embed(features)
        else:
            embedded = run.learner.scorer().embed(features)
        right += (learner.logits(embedded).argmax(2) == torch.arange(9) // 3).sum().item()
    monkeypatch.setattr(lookup, "TABLE_BYTES", table_bytes)
    monkeypatch.setattr(lookup, "IMAGES_AT_ONCE", 10)
    assert run.accuracy("test", 0) == pytest.approx(100 * right / (21 * 9))


@pytest.mark.parametrize(
    "settings", [{}, {"learner": "anil"}, {"learner": "anil", "trunk_norm": "shared_bn"}], ids=str
)
def test_ten_times_the_episodes_need_no_larger_tensor(settings):
    def largest(tasks):
        run = tiny.domains(eval_tasks=tasks, **settings)
        with tiny.Operations() as operations:
            run.accuracy("test", 0)
        return operations.largest

    assert largest(300) == largest(30)

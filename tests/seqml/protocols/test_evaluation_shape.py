import numpy as np
import pytest
import torch

from seqml.errors import InputError
from seqml.protocols.domains.scoring import evaluation_episodes
from seqml.protocols.resolving import resolve
from seqml.runtime.identity import trial_id
from tests.tiny import DOMAINS, TASKS, begin, data_for, model, result

ONE = DOMAINS | {"domains": ["a"]}


def test_the_score_is_that_of_nearest_class_means_on_episodes_of_the_evaluation_shape():
    settings = ONE | {"eval_ways": 6, "eval_shots": 1, "eval_queries": 4}
    trial = result(settings)
    assert trial.weights == result(ONE).weights
    sampler = begin(settings).samplers["test"][0]
    index = evaluation_episodes(sampler, "test", 6)
    assert index.shape == (6, 6, 5)
    embedded = model(settings, trial).embed(sampler.split.images)[index]
    nearest = torch.cdist(embedded[:, :, 1:].flatten(1, 2), embedded[:, :, 0]).argmin(2).numpy()
    assert trial.metrics["acc"] == pytest.approx(100 * np.mean(nearest == np.arange(6).repeat(4)))


def test_an_untrained_network_is_scored_as_if_it_had_that_shape():
    random = {k: v for k, v in TASKS.items() if k not in ("length", "steps", "meta_batch")} | {
        "init": "random"
    }
    scores = result(random | {"eval_shots": 1, "eval_queries": 5}).scores
    assert scores == result(random | {"shots": 1, "queries": 5}).scores != result(random).scores


def test_the_training_shape_is_the_default_and_changes_no_id():
    configs = [resolve(ONE | own) for own in ({}, {"eval_shots": 2, "eval_ways": 3}, {"eval_shots": 1})]
    ids = [trial_id(config, 0, data_for(config)) for config in configs]
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (ONE | {"learner": "anil", "eval_ways": 2}, "eval_ways: the last layer of anil has 3 ways"),
        (TASKS | {"eval_ways": 2}, "eval_ways: the last layer has 3 ways"),
        (ONE | {"eval_ways": 8}, "eval_ways is 8, but the val split of a has only 7"),
        (ONE | {"eval_shots": 6}, r"eval_shots \+ queries is 9"),
    ],
)
def test_a_shape_that_cannot_be_scored_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        (config := resolve(settings)).fitted(data_for(config))


def test_scoring_every_third_stage_leaves_gaps_and_changes_no_figure_that_stays():
    settings = DOMAINS | {"domains": ["a", "b", "c", "a", "d"], "steps": 1, "eval_tasks": 2, "forward": True}
    whole, sparse = result(settings), result(settings | {"score_every": 3})
    assert sparse.metrics == whole.metrics | {"forgetting": None, "val_forgetting": None}
    assert sparse.scores["matrix"] == [
        row if t in (2, 4) else [None] * t + row[-1:] for t, row in enumerate(whole.scores["matrix"])
    ]

import json
import random
from collections import Counter

import numpy as np
import pytest
import safetensors.torch
import torch

import seqml
from tests import tiny
from tests.tiny import DOMAINS, TASKS

BOTH = pytest.mark.parametrize(
    "settings", [TASKS, DOMAINS | {"method": "block-lr"}], ids=["tasks", "domains"]
)


def global_state():
    precision = torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision
    generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    return precision, generators, torch.get_num_threads()


@BOTH
def test_a_trial_depends_on_its_seed_and_on_nothing_global(settings):
    before = global_state()
    first = tiny.result(settings)
    assert global_state() == before
    torch.manual_seed(123)
    np.random.seed(123)
    other = tiny.result(settings, seed=1)
    with torch.no_grad():
        again = tiny.result(settings)
    assert (again.weights, again.scores, again.curves) == (first.weights, first.scores, first.curves)
    assert other.weights != first.weights


@BOTH
def test_a_result_is_plain_data_and_its_figures_come_from_its_matrix(settings):
    shares = []
    result = tiny.result(settings, progress=shares.append)
    assert shares == sorted(shares) and shares[-1] == 1
    for prefix in ("", "val_"):
        matrix = result.scores[f"{prefix}matrix"]
        losses = [matrix[-1][i] - matrix[i][i] for i in range(len(matrix) - 1)]
        assert result.metrics[f"{prefix}acc"] == pytest.approx(np.mean(matrix[-1]))
        assert result.metrics[f"{prefix}bwt"] == pytest.approx(np.mean(losses))
    plain = [result.config, result.metrics, result.scores, result.curves, result.provenance]
    assert json.loads(json.dumps(plain, allow_nan=False)) == plain
    assert all(tensor.isfinite().all() for tensor in safetensors.torch.load(result.weights).values())
    assert tiny.result(result.config).trial_id == result.trial_id


@BOTH
def test_bf16_stays_near_fp32_without_being_it(settings):
    full, half = (tiny.result(settings | {"precision": name}).curves["loss"][0] for name in ("fp32", "bf16"))
    assert half != full
    assert half == pytest.approx(full, rel=0.1)


@pytest.mark.parametrize(
    "settings",
    [
        TASKS | {"lr": 1e38, "steps": 10**9},
        DOMAINS | {"lr": 1e30, "steps": 10**9},
        {key: TASKS[key] for key in ("dataset", "image_size", "depth", "shots", "queries")}
        | {"init": "random", "inner_lr": 1e38, "filters": 4, "eval_length": 3},
    ],
    ids=["tasks", "domains", "evaluation"],
)
def test_a_trial_that_overflows_stops_early_without_figures(settings):
    result = tiny.result(settings)
    assert (result.status, result.metrics, result.weights) == ("diverged", {}, None)
    assert "finite" in result.error
    json.dumps(result.curves, allow_nan=False)


def test_train_learns_on_generated_data():
    settings = {
        "protocol": "domains",
        "domains": "synthetic-glyphs",
        "image_size": 16,
        "depth": 2,
        "filters": 16,
    }
    settings |= {"meta_batch": 1, "eval_tasks": 40, "seed": 3}
    untrained, trained = (seqml.train(settings | {"steps": steps}, device="cpu") for steps in (1, 60))
    assert trained.seed == 3
    assert trained.metrics["acc"] > untrained.metrics["acc"] + 5
    assert trained.metrics["bwt"] is None


@pytest.mark.parametrize(
    ("settings", "options", "named"),
    [({"seed": -1}, {}, "seed"), ({}, {"threads": 0}, "threads"), ({}, {"device": "tpu"}, "device")],
)
def test_train_refuses_bad_arguments(settings, options, named):
    with pytest.raises(seqml.InputError, match=f"^{named}: "):
        seqml.train({"dataset": "synthetic-glyphs", "image_size": 16} | settings, **options)


def test_progress_is_heard_for_each_task_of_an_evaluation_run():
    shares = []
    tiny.result(TASKS | {"eval_length": 7}, progress=shares.append)
    assert list(Counter(shares).values()) == [1, *[1 + 7] * 4, 1]


@pytest.mark.parametrize(
    ("settings", "ending", "chunks"),
    [
        ({}, 0, 3 + 4),
        ({"bn_eval": "batch", "trunk_norm": "shared_bn"}, 0, 3),
        ({"method": "ewc", "method.fisher_tasks": 5}, 5, 3 + 4),
    ],
)
def test_progress_is_heard_for_each_chunk_of_the_work_that_ends_a_domain(
    monkeypatch, settings, ending, chunks
):
    # A split's 24 episodes are three chunks, and its 56 images four.
    monkeypatch.setattr("seqml.networks.fast.lookup.IMAGES_AT_ONCE", 16)
    settings, shares = DOMAINS | {"eval_tasks": 24} | settings, []
    result = tiny.result(settings, progress=shares.append)
    expected = [1 / 12, 2 / 12, *[3 / 12] * (1 + ending + chunks), *[3.5 / 12] * (1 + chunks), 1 / 3]
    assert shares[: len(expected)] == expected
    assert result.scores == tiny.result(settings).scores

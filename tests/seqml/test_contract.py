"""What every backbone, learner and method must do together, the examples included.

Every pair of them meets. With SEQML_EVERY_TRIPLE=1, every triple does.
"""

import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from seqml.errors import InputError
from seqml.plugins.registry import BUILT_IN
from seqml.protocols.resolving import resolve
from tests import tiny

BACKBONES = {
    "conv": "conv",
    "resnet12": tiny.RESNET | {"dropout": 0.2},
    "pretrained": {"name": "pretrained"},
    "frozen": {"name": "pretrained", "frozen": True},
    "own": {"name": "small_net:build", "width": 3},
}
LEARNERS = [*BUILT_IN["learner"], "cosine:Cosine"]
METHODS = [*BUILT_IN["method"], "distil:Distil"]
OPTIONS = {
    "ewc": {"fisher_tasks": 1},
    "ucb": {"samples": 1},
    "mer": {"rounds": 1, "beta": 0.5},
    "er": {"replay_tasks": 1},
    "agem": {"replay_tasks": 1},
    "der": {"replay_tasks": 1, "memory_tasks": 2},
    "anchored-er": {"replay_tasks": 1},
    "block-lr": {"blocks": 2},
}
FURTHER = [
    {},
    {"heads": "none", "augment": ["crop", "jitter"]},
    {"heads": "shared", "schedule": "cosine", "weight_decay": 0.01, "bn_eval": "batch"},
]
TRIPLES = [
    pytest.param(backbone, learner, method, FURTHER[(m + b) % 3], id=f"{backbone}-{learner}-{method}")
    for m, method in enumerate(METHODS)
    for b, backbone in enumerate(BACKBONES)
    for n, learner in enumerate(LEARNERS)
    if (method != "hat" or backbone == "conv")
    and (method, backbone) != ("ucb", "pretrained")
    and ((method, learner) != ("anchored-er", "maml") or backbone == "frozen")
    and (n == (m + b) % len(LEARNERS) or method == "hat" or os.environ.get("SEQML_EVERY_TRIPLE"))
]

pytestmark = pytest.mark.usefixtures("examples")


@pytest.fixture
def on(pretrained):
    def settings(name, trial):
        model = {"backbone.model": pretrained} if name in ("pretrained", "frozen") else {}
        return tiny.on(BACKBONES[name], trial) | model

    return settings


def accuracy(settings, result, domain, monkeypatch):
    monkeypatch.setattr("seqml.data.load", lambda name, size, data: tiny.dataset(name, size))
    model = tiny.model(settings, result, domain)
    return 100 * np.mean([model.predict(*episode) == right for *episode, right in model.episodes()])


@pytest.mark.parametrize(("backbone", "learner", "method", "further"), TRIPLES)
@pytest.mark.slow
def test_it_trains_resumes_exactly_and_gives_a_model_with_its_accuracy(
    on, monkeypatch, backbone, learner, method, further
):
    chosen = {"learner": learner, "method": {"name": method, **OPTIONS.get(method, {})}, **further}
    small = {"steps": 2, "meta_batch": 1, "eval_tasks": 2, "lr": 0.02, "image_size": 10}
    small |= {"inner_steps": 1, "inner_lr": 0.1} if learner in ("anil", "maml") else {}
    small |= {} if method == "block-lr" else {"domains": ["a", "grey"]}
    settings = on(backbone, tiny.applying(tiny.DOMAINS | small | chosen))
    result = tiny.run_and_resume(settings)
    for domain, stored in enumerate(result.scores["matrix"][-1]):
        assert accuracy(settings, result, domain, monkeypatch) == pytest.approx(stored)
    assert not result.curves if method == "untrained" else np.isfinite(result.curves["loss"]).all()


@pytest.mark.parametrize(
    ("backbone", "told_less"),
    [
        ("resnet12", {"method": "der", "boundaries": "hidden"}),
        ("frozen", {"method": "agem", "boundaries": "hidden", "learner": "r2d2"}),
        ("own", {"method": "anchored-er", "bn_eval": "support"}),
    ],
)
def test_so_does_a_method_that_is_told_less(on, monkeypatch, backbone, told_less):
    small = {
        "domains": ["a", "grey"],
        "steps": 2,
        "domain_steps": {"a": 3},
        "eval_tasks": 2,
        "image_size": 10,
    }
    memory = {"method.memory_size": 3, "method.replay_tasks": 1, "meta_batch": 1}
    settings = on(backbone, tiny.DOMAINS | small | memory | told_less)
    result = tiny.run_and_resume(settings)
    for domain, stored in enumerate(result.scores["matrix"][-1]):
        assert accuracy(settings, result, domain, monkeypatch) == pytest.approx(stored)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_protocol_tasks_takes_every_backbone(on, monkeypatch, backbone):
    settings = on(backbone, tiny.TASKS | {"length": 2, "inner_steps": 1, "eval_length": 2, "meta_batch": 1})
    result = tiny.run_and_resume(settings | {"augment": "flip"})
    trained, start = (
        safetensors.torch.load(result.weights),
        tiny.begin(settings, dtype=torch.float32).weights(),
    )
    assert not trained["linear.kernel"].equal(start["linear.kernel"])
    assert accuracy(settings, result, None, monkeypatch) == pytest.approx(result.scores["matrix"][0][0])


@pytest.mark.parametrize("backbone", sorted(BACKBONES.keys() - {"conv"}))
def test_hat_is_refused_by_name_where_there_are_no_gates(on, backbone):
    with pytest.raises(InputError, match=r"method: hat needs gates .* the backbone \S+ has none"):
        tiny.rehearse(on(backbone, tiny.DOMAINS | {"method": "hat"}))


def test_ucb_is_refused_where_its_noise_would_drown_pretrained_weights(on):
    with pytest.raises(InputError, match="method: ucb draws each weight with a deviation"):
        resolve(on("pretrained", tiny.DOMAINS | {"method": "ucb"}))


def test_each_example_is_short():
    lengths = {
        path.stem: len(path.read_text().splitlines())
        for path in Path(__file__).parents[2].glob("examples/*.py")
    }
    assert lengths.pop("sine") < 50
    assert lengths.keys() == {"cosine", "distil", "nearest", "small_net"}
    assert max(lengths.values()) < 40

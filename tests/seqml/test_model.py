"""A loaded model is an ordinary module, and answers for one image as for many."""

import copy
import io
from functools import cache

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import seqml
from benchmarks import plain
from seqml.errors import InputError
from tests import tiny
from tests.tiny import DOMAINS, RESNET, TASKS, close

TRIALS = {
    "protonet": DOMAINS | {"trunk_norm": "shared_bn"},
    "hat": DOMAINS | {"method": {"name": "hat", "period": 3}},
    "anil": DOMAINS | {"learner": "anil", "inner_lr": 0.5},
    "r2d2": tiny.on(RESNET, DOMAINS | {"learner": "r2d2"}),
    "maml": tiny.on(RESNET, DOMAINS | {"learner": "maml", "inner_steps": 1}),
    "frozen": tiny.on(RESNET | {"frozen": True}, DOMAINS),
    "tasks": TASKS | {"dataset": "a"},
    "tasks resnet12": tiny.on(RESNET, TASKS),
}
IMAGES = tiny.dataset("a", 17).splits["test"].images.reshape(7, 8, 17, 17, 3)
SUPPORT, LABELS = IMAGES[:3, :2].reshape(-1, 17, 17, 3), [0, 0, 1, 1, 2, 2]
QUERY = IMAGES[:3, 2:5].reshape(-1, 17, 17, 3)

every_kind = pytest.mark.parametrize("trial", TRIALS)


@cache
def trained(trial, seed):
    return tiny.result(TRIALS[trial], seed)


def loaded(trial, seed=0, domain=0):
    return tiny.model(TRIALS[trial], trained(trial, seed), domain)


def answers(model):
    return torch.cat([model.logits(SUPPORT, LABELS, QUERY), model.embed(QUERY)], 1)


@every_kind
@pytest.mark.slow
def test_its_state_dict_is_the_whole_model(trial):
    one, other = loaded(trial), loaded(trial, 1, -1)
    assert not answers(other).allclose(answers(one))
    for model in (copy.deepcopy(other), other):
        model.load_state_dict(safetensors.torch.load(safetensors.torch.save(one.state_dict())))
        assert answers(model).equal(answers(one))
        close(answers(model.double()), answers(one), 1e-3)


@every_kind
def test_it_can_be_saved_whole_and_trained_further(trial):
    model, file = loaded(trial), io.BytesIO()
    torch.save(model, file)
    before, sgd = answers(model), torch.optim.SGD(model.parameters(), 0.1)
    model(torch.rand(4, 3, *[model.config.image_size] * 2)).square().mean().backward()
    assert all(each.grad is not None for each in model.parameters() if each.requires_grad)
    sgd.step()
    assert not answers(model).allclose(before)
    assert answers(torch.load(io.BytesIO(file.getvalue()), weights_only=False)).equal(before)


@pytest.mark.parametrize("trial", ["protonet", "r2d2", "frozen"])
def test_an_inductive_model_answers_for_one_image_exactly_as_for_many(trial):
    model = loaded(trial)
    close(model.logits(SUPPORT, LABELS, QUERY[:1]), model.logits(SUPPORT, LABELS, QUERY)[:1], 1e-4)
    close(model.embed(QUERY[:1]), model.embed(QUERY)[:1], 1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"protocol": "domains", "learner": "anil", "domains": "synthetic-colours", "eval_tasks": 10},
        {"dataset": "synthetic-colours", "length": 1, "eval_length": 1, "eval_runs": 10},
    ],
    ids=["anil", "tasks"],
)
def test_a_transductive_model_classifies_one_image_about_as_well_as_many(settings):
    settings = (
        settings | tiny.SHAPE | {"filters": 16, "image_size": 8, "depth": 1, "inner_lr": 0.1, "steps": 20}
    )
    model = tiny.model(settings, seqml.train(settings, device="cpu"))
    together, apart = [], []
    for support, labels, query, right in model.episodes():
        together += list(model.predict(support, labels, query) == right)
        apart += [model.predict(support, labels, query[[n]])[0] == right[n] for n in range(len(query))]
    assert np.mean(together) > 0.6
    assert np.mean(apart) > np.mean(together) - 0.1
    with pytest.raises(InputError, match=r"needs 3 or more. predict\(\) takes any number"):
        model.embed(query[:1])


@pytest.mark.parametrize("trial", ["maml", "tasks"])
def test_an_inner_loop_runs_in_inference_mode(trial):
    model = loaded(trial)
    with torch.inference_mode():
        logits = model.logits(SUPPORT, LABELS, QUERY)
    assert logits.equal(model.logits(SUPPORT, LABELS, QUERY))


def test_a_model_of_grey_images_takes_three_channels():
    model, grey = tiny.model(TASKS, tiny.result(TASKS)), torch.rand(4, 1, 9, 9)
    close(model(grey.expand(-1, 3, -1, -1)), model(grey), 1e-4)


def test_protonet_takes_unequal_shots_and_finds_the_nearest_class_mean():
    model, support = loaded("protonet"), np.concatenate([IMAGES[1, :5], IMAGES[0, :3]])
    means = torch.stack([model.embed(IMAGES[0, :3]).mean(0), model.embed(IMAGES[1, :5]).mean(0)])
    expected = -torch.cdist(model.embed(QUERY).double(), means.double()).square()
    close(model.logits(support, [*"bbbbbaaa"], QUERY), expected, 1e-5)


def test_r2d2_takes_unequal_shots():
    model, support, labels = loaded("r2d2"), IMAGES[:3, :2].reshape(-1, 17, 17, 3)[1:], LABELS[1:]
    x, saved = model.embed(support).double(), safetensors.torch.load(trained("r2d2", 0).weights)
    ridge, scale = 50 * saved["head0.log_ridge"].exp(), 10 * saved["head0.log_scale"].exp()
    kernel = torch.linalg.solve(x.T @ x + ridge * torch.eye(x.shape[1]), x.T @ torch.eye(3).double()[labels])
    close(model.logits(support, labels, QUERY), scale * model.embed(QUERY).double() @ kernel, 1e-4)


def test_a_model_of_tasks_takes_unequal_shots_by_plain_sgd():
    model, labels = loaded("tasks"), LABELS[1:]
    network = tiny.fill(plain.classifier(3, 9, 4, 2, 3), model.head)
    support, query = SUPPORT[1:, :9, :9], QUERY[:, :9, :9]
    x, asked = (torch.tensor(images).movedim(-1, 1) / 255 for images in (support, query))
    for _ in range(2):
        network.zero_grad()
        nn.functional.cross_entropy(network(x), torch.tensor(labels)).backward()
        torch.optim.SGD(network.parameters(), 0.1).step()
    close(model.logits(support, labels, query), network(asked), 1e-4)


def test_a_users_learner_says_that_it_cannot_take_unequal_shots(examples):
    settings = DOMAINS | {"learner": "cosine:Cosine", "domains": ["a"], "steps": 1, "eval_tasks": 1}
    with pytest.raises(InputError, match="as many support images of each label; got 1 of 0, 2 of 1"):
        tiny.model(settings, tiny.result(settings)).logits(SUPPORT[1:], LABELS[1:], QUERY)


@pytest.mark.parametrize("learner", ["anil", "maml"])
def test_an_inner_loop_on_unequal_shots_is_plain_sgd(learner):
    settings = DOMAINS | {"learner": learner, "inner_steps": 1, "inner_lr": 0.5, "domains": ["a"]}
    result, support, labels = tiny.result(settings), SUPPORT[1:], LABELS[1:]
    model, linear = tiny.model(settings, result), nn.Linear(16, 3)
    head = tiny.fill(nn.Sequential(plain.head(4), linear), model.head)
    network = nn.Sequential(tiny.fill(plain.trunk(4, 2), tiny.vector(model.backbone)), head)
    x, query = (torch.tensor(images).movedim(-1, 1) / 255 for images in (support, QUERY))
    nn.functional.cross_entropy(network(x), torch.tensor(labels)).backward()
    torch.optim.SGD((network if learner == "maml" else linear).parameters(), 0.5).step()
    close(model.logits(support, labels, QUERY), network(query), 1e-4)


@pytest.mark.parametrize("precision", ["fp32", "tf32"])
def test_it_computes_in_its_trials_precision(precision):
    settings, seen = TRIALS["r2d2"] | {"precision": precision}, []
    model, before = tiny.model(settings, trained("r2d2", 0), 0), torch.backends.cudnn.allow_tf32
    model.backbone.register_forward_hook(
        lambda *_: seen.extend([torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32])
    )
    answers(model)
    assert set(seen) == {precision == "tf32"}
    assert torch.backends.cudnn.allow_tf32 == before

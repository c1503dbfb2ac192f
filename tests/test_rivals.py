"""The benchmarks' tuned loops do all that the plain ones do, and every learner and backbone is timed."""

import copy
import random
from functools import partial

import pytest
import torch
from torch import nn

from benchmarks import plain, tuned
from benchmarks.contenders import WORKS
from seqml.plugins.registry import BUILT_IN
from tests import tiny

WAYS, STEPS, RATE = 3, 2, 0.1


def pixels(side, channels):
    return torch.randint(256, (5, 4, side, side, channels)).double()


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def episodes(data, loops, count=2):
    random.seed(0)
    return loops.sample(data if loops is tuned else data.movedim(-1, 2) / 255, count, WAYS, 2, 2)


def sequences(data, loops):
    return list(zip(*(part.unflatten(0, (2, 3)) for part in episodes(data, loops, 6)), strict=True))


def nonzero(gradients):
    """Without those of the biases that batch norm cancels."""
    return [part for part in gradients if part.abs().max() > 1e-12]


def gradient(step, model, *arguments):
    step(model, torch.optim.SGD(model.parameters(), lr=0), *arguments)
    return nonzero(weight.grad for weight in model.parameters())


def same(ours, theirs):
    assert len(ours) == len(theirs) > 0
    for one, other in zip(ours, theirs, strict=True):
        tiny.close(one, other)


def rewritten(model):
    return tuned.rewritten(copy.deepcopy(model))


def test_seqfomaml_has_the_plain_gradient_and_leaves_the_weights():
    data, model = pixels(8, 1), plain.classifier(1, 8, 4, 2, WAYS).double()
    ours = rewritten(model)
    before = tiny.vector(ours)
    same(
        gradient(tuned.seqfomaml_step, ours, sequences(data, tuned), WAYS, STEPS, RATE),
        gradient(plain.seqfomaml_step, model, sequences(data, plain), WAYS, STEPS, RATE),
    )
    assert tiny.vector(ours).equal(before)


@pytest.mark.parametrize("sgd", [tuned.functional_sgd, tuned.higher_sgd])
def test_seqmaml_has_the_gradient_of_seqml(sgd):
    run = tiny.begin(tiny.TASKS | {"meta_gradient": "second"})
    tasks, model = tiny.some_tasks(run, 2, 3), plain.classifier(1, 9, 4, 2, WAYS)
    ours = rewritten(tiny.fill(model, run.phi))
    expected = tiny.fill(model, run.meta_gradient(tasks)[1]).parameters()
    both = list(zip(tasks.support, tasks.query, strict=True))
    same(gradient(tuned.seqmaml_step, ours, both, WAYS, STEPS, RATE, sgd), nonzero(expected))


def as_module(model):
    return tiny.fill(tuned.Conv5(), tiny.vector(rewritten(model)))


def as_resnet12(model):
    return tiny.fill(plain.resnet12((3, 5), tuned.Residual), tiny.vector(model))


@pytest.mark.parametrize(
    ("build", "convert"),
    [(plain.conv5, copy.deepcopy), (plain.conv5, as_module), (partial(plain.resnet12, (3, 5)), as_resnet12)],
)
def test_protonet_has_the_plain_gradient(build, convert):
    data, model = pixels(32, 3), build().double()
    same(
        gradient(plain.protonet_step, rewritten(convert(model)), *episodes(data, tuned, 1), WAYS),
        gradient(plain.protonet_step, model, *episodes(data, plain, 1), WAYS),
    )


def test_scoring_gives_the_plain_accuracy():
    data, model = pixels(4, 3), nn.Sequential(plain.trunk(4, 1), nn.Flatten()).double()
    expected = plain.protonet_accuracy(model, [episodes(data, plain, 30)], WAYS)
    random.seed(0)
    assert tuned.protonet_accuracy(rewritten(model), data, 30, WAYS, 2, 2) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["protocol", "inner", "learner", "backbone"])
def test_every_part_is_timed(kind):
    given = {work.settings.get(kind) for work in WORKS.values()}
    assert given | {"sgd", "protonet", "conv"} >= BUILT_IN[kind].keys()

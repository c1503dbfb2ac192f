import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from benchmarks import plain
from seqml.protocols.resolving import resolve
from seqml.protocols.tasks.network import Network
from seqml.protocols.tasks.seqfomaml import meta_gradient
from seqml.rng import Streams, generator
from tests import tiny
from tests.tiny import TASKS, close, some_tasks

RANDOM = {k: v for k, v in TASKS.items() if k not in ("length", "steps", "meta_batch")} | {"init": "random"}


def plain_copy(run):
    channels = 1 if run.config.dataset == "grey" else 3
    return tiny.fill(plain.classifier(channels, 9, 4, 2, 3), run.phi)


def query_gradient(model, query):
    loss = F.cross_entropy(model(query), plain.labels(query, 3))
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, list(model.parameters()))])


@pytest.mark.parametrize(("both", "expected"), [(True, 0.875), (False, 0.75)])
def test_worked_scalar_example(both, expected):
    def gradient(phi, targets):
        difference = phi - targets
        return (difference**2 / 2).sum(1), difference.sum(1, keepdim=True)

    support, query = torch.tensor([[1.0, 3.0]]), torch.tensor([[2.0, 0.0]])
    _, g = meta_gradient(gradient, torch.zeros(1), support, query, steps=1, rate=0.5, both=both)
    assert g.item() == expected


@pytest.mark.parametrize(("both", "factor"), [(True, 2), (False, 1)])
def test_length_one_is_a_multiple_of_fomaml(both, factor):
    run = tiny.begin(TASKS)
    tasks, model = some_tasks(run, 1, 1), plain_copy(run)
    plain.learn_task(model, tasks.support[0, 0], 3, steps=2, rate=0.1)
    _, g = meta_gradient(
        run.lockstep.gradient,
        run.phi,
        run.lockstep.sets(tasks.support),
        run.lockstep.sets(tasks.query),
        2,
        0.1,
        both,
    )
    close(g, factor * query_gradient(model, tasks.query[0, 0]))


def test_without_inner_learning_it_is_twice_the_mean_query_gradient():
    run = tiny.begin(TASKS)
    tasks, model = some_tasks(run, 1, 3), plain_copy(run)
    _, g = meta_gradient(
        run.lockstep.gradient,
        run.phi,
        run.lockstep.sets(tasks.support),
        run.lockstep.sets(tasks.query),
        2,
        0.0,
        True,
    )
    close(g, 2 / 3 * sum(query_gradient(model, query) for query in tasks.query[0]))


@pytest.mark.parametrize(("objective", "dataset"), [("both", "grey"), ("final", "colour")])
def test_meta_training_follows_the_plain_loop(objective, dataset):
    run = tiny.begin(TASKS | {"objective": objective, "dataset": dataset, "steps": 3, "lr": 0.01})
    model, sampler = plain_copy(run), run.samplers["train"]
    adam = torch.optim.Adam(model.parameters(), lr=0.01)
    rng = copy.deepcopy(run.streams["episodes"])
    for _ in range(3):
        drawn = [sampler.episodes(torch.from_numpy(sampler.indices(rng, 3))) for _ in range(2)]
        plain.seqfomaml_step(
            model, adam, [(e.support, e.query) for e in drawn], 3, 2, 0.1, objective == "both"
        )
        run.advance()
    close(run.phi, tiny.vector(model), 1e-8)


def test_evaluation_follows_the_plain_loop_and_leaves_the_weights_alone():
    run = tiny.begin(RANDOM)
    before = run.phi.clone()
    scores = tiny.finish(run).scores()
    assert torch.equal(run.phi, before)
    for part, prefix in (("test", ""), ("val", "val_")):
        sampler, expected = run.samplers[part], np.zeros((2, 4, 4))
        for number in range(2):
            tasks = sampler.episodes(
                torch.from_numpy(sampler.indices(generator("evaluation", part, number), 4))
            )
            model = plain_copy(run)
            for t in range(4):
                plain.learn_task(model, tasks.support[t], 3, 2, 0.1)
                for i, query in enumerate(tasks.query[: t + 1]):
                    expected[number, t, i] = (
                        100 * (model(query).argmax(1) == plain.labels(query, 3)).double().mean()
                    )
            curves = scores[f"{prefix}runs"][number]
            assert curves["first_curve"] == pytest.approx(expected[number, :, 0])
            assert curves["mean_curve"] == pytest.approx(expected[number].sum(1) / [1, 2, 3, 4])
        for t, row in enumerate(scores[f"{prefix}matrix"]):
            assert row == pytest.approx(expected.mean(0)[t, : t + 1])


def test_a_tasks_predictions_do_not_depend_on_what_is_scored_with_it():
    together, alone = (tiny.scored_logits(tiny.begin(TASKS | {"score_every": every})) for every in (1, 4))
    assert (len(together[2]), len(alone[2])) == (3, 1)
    close(alone[2], together[2][2:], 1e-12)


def test_a_sequences_predictions_do_not_depend_on_those_that_advance_with_it():
    run = tiny.begin(TASKS)
    query = run.lockstep.sets(some_tasks(run, 2, 1).query)
    weights = torch.stack([run.phi, run.phi + 0.1 * tiny.random_like(run.phi)])
    together = run.lockstep.forward(weights, query[:, 0])
    close(run.lockstep.forward(weights[1:], query[1:, 0]), together[1:], 1e-12)


def test_evaluation_sequences_ignore_the_seed_and_the_training():
    def scored(settings, seed):
        run = tiny.begin(settings, seed)
        run.protocol.phi, run.protocol.steps_done = tiny.begin(RANDOM).phi, run.steps()
        return tiny.finish(run).scores()

    assert scored(RANDOM, 0) == scored(TASKS | {"length": 1}, 5)


def test_the_papers_network_and_its_initialisation():
    network = Network(resolve({"protocol": "tasks"}), 1, Streams(0, torch.device("cpu"), torch.float64))
    phi = network.initial_phi
    weights = network.layout.split(phi)
    assert len(phi) == 112_261
    assert weights["1.kernel"].var().item() == pytest.approx(2 / (2 * 64 * 9), rel=0.03)
    assert weights["0.kernel"].var().item() == pytest.approx(2 / (65 * 9), rel=0.15)
    assert weights["linear.kernel"].var().item() == pytest.approx(2 / 69, rel=0.15)
    assert (weights["2.scale"] == 1).all()
    assert not any(weights[name].any() for name in ("0.bias", "3.shift", "linear.bias"))

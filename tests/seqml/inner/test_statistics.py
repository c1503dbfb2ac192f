"""Prototypes, GeMCL and ridge regression, against their formulas on all the embeddings at once."""

import copy

import numpy as np
import pytest
import scipy.stats
import torch
import torch.nn.functional as F

from tests import tiny
from tests.seqml.inner import reference
from tests.tiny import GROWING, close

LEARNERS = {
    "prototypes": {"name": "prototypes"},
    "gemcl": {"name": "gemcl", "alpha": 2, "beta": 3},
    "ridge": {"name": "ridge", "ridge": 2, "scale": 3},
}
every_learner = pytest.mark.parametrize("name", LEARNERS)


def formula(name, h, classes, labels, query, two=2, three=3):
    """The logits, for embeddings with these classes and labels. The last two are the learner's options."""
    if name == "ridge":
        inverse = (h.T @ h + two * torch.eye(16).double()).inverse()
        return three * query @ inverse @ h.T @ F.one_hot(labels).double()
    scores = {}
    for number in classes.unique():
        own = h[classes == number]
        score = -(query - own.mean(0)).square()
        if name == "gemcl":
            a, b = two + len(own) / 2, three + (own - own.mean(0)).square().sum(0) / 2
            student = torch.distributions.StudentT(2 * a, own.mean(0), (b / a).sqrt())
            score = student.log_prob(query) + np.log(2 * np.pi) / 2
        scores.setdefault(int(labels[classes == number][0]), []).append(score.sum(1))
    return torch.stack([torch.stack(scores[label]).amax(0) for label in sorted(scores)], 1)


def streamed(name, h, labels, parts, query):
    run = tiny.begin(tiny.inner(LEARNERS[name], **GROWING))
    with run.network.using(run.phi, None) as inner:
        state = inner.start()
        for part in parts:
            state = inner.learn(state, h[part], labels[part])
        return inner.predict(state, query)


H, QUERY = tiny.random_like(torch.empty(20, 16)).split([14, 6])
LABELS = torch.tensor([0, 1, 2, 3, 0, 0, 0, 0, 1, 1, 1, 2, 2, 0])


@every_learner
@pytest.mark.parametrize("tasks", [1, 3, 14])
def test_streaming_in_any_order_gives_the_batch_formula(name, tasks):
    parts = np.array_split(np.random.default_rng(tasks).permutation(14), tasks)
    close(streamed(name, H, LABELS, parts, QUERY), formula(name, H, LABELS, LABELS, QUERY))


@pytest.mark.parametrize("values_at_once", [1, 10**6])
def test_gemcl_is_a_student_t_log_density_up_to_a_constant(values_at_once, monkeypatch):
    monkeypatch.setattr("seqml.inner.gemcl.CPU_VALUES_AT_ONCE", values_at_once)
    logits = streamed("gemcl", H, LABELS, [slice(5), slice(5, None)], QUERY)
    for label in range(4):
        own = H[label == LABELS].numpy()
        a, b = 2 + len(own) / 2, 3 + len(own) * own.var(0) / 2
        density = scipy.stats.t.logpdf(QUERY, 2 * a, own.mean(0), np.sqrt(b / a)).sum(1)
        close(logits[:, label], density + 8 * np.log(2 * np.pi))


@pytest.mark.parametrize("name", ["prototypes", "gemcl"])
def test_bf16_only_rounds_the_running_statistics_and_the_logits(name):
    settings = tiny.inner(LEARNERS[name], **GROWING) | {"lr": 1e-9}
    full, half = (tiny.begin(settings | {"precision": p}, dtype=torch.float32) for p in ("fp32", "bf16"))
    close(half.step(), full.step(), 0.03)
    close(half.weights()["trunk.statistics"], full.weights()["trunk.statistics"], 0.003)
    logits = [tiny.scored_logits(run)[-1] for run in (half, full)]
    assert logits[0].dtype == torch.float32 and not torch.equal(*logits)
    close(*logits, 0.01)


@every_learner
@pytest.mark.parametrize("labels", [{}, GROWING, GROWING | {"ways": 1}], ids=["shared", "growing", "one way"])
def test_training_and_scoring_follow_a_plain_loop(name, labels):
    run = tiny.begin(tiny.inner(LEARNERS[name], lr=0.01, eval_runs=1, **labels))
    config, sampler, rng = run.config, run.samplers["train"], copy.deepcopy(run.streams["episodes"])
    backbone, factors = reference.backbone(run), torch.zeros(2, dtype=torch.float64, requires_grad=True)
    adam = torch.optim.Adam([*backbone.parameters(), factors], lr=0.01)

    def learning(tasks):
        sets = [*tasks.support, *tasks.query]
        h = backbone(torch.cat(sets)).split([*map(len, sets)]) if config.growing else [*map(backbone, sets)]

        def logits_after(t):
            classes = torch.arange((t + 1) * config.ways).repeat_interleave(config.shots)
            right = classes if config.growing else classes % config.ways
            options = factors.exp() * torch.tensor([2, 3])
            return lambda i: formula(name, torch.cat(h[: t + 1]), classes, right, h[len(tasks) + i], *options)

        return logits_after

    for _ in range(2):
        adam.zero_grad()
        for _ in range(2):
            tasks = sampler.episodes(torch.from_numpy(sampler.indices(rng, 3, config.growing)))
            (reference.objective(run, tasks.query, learning(tasks)) / 2).backward()
        adam.step()
        run.advance()
    close(run.phi, reference.flat([*backbone.parameters(), factors])[: len(run.phi)], 1e-7)
    assert len(run.phi) == len(tiny.vector(backbone)) + (0 if name == "prototypes" else 2)
    backbone.eval()  # Under growing labels, it now reads the running statistics of those four batches.
    tasks = reference.first_test_sequence(run)
    logits_after, scored = learning(tasks), tiny.scored_logits(run)
    for t, row in enumerate(tiny.finish(run).scores()["matrix"]):
        expected = torch.stack([logits_after(t)(i) for i in range(t + 1)])
        close(scored[t], expected, 1e-6)
        right = torch.stack([reference.labels(run, tasks.query, i) for i in range(t + 1)])
        assert row == pytest.approx((100 * (expected.argmax(2) == right).double().mean(1)).tolist())

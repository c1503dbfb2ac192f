"""What every inner learner must do, on every backbone and under both kinds of labels."""

import io
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load

from seqml.plugins.registry import BUILT_IN
from seqml.protocols.sampling import correct
from seqml.runtime.checkpoints import Checkpoints
from tests import tiny
from tests.seqml.checkpoints.test_resume import figures
from tests.seqml.inner import reference

BACKBONES = {
    "conv": "conv",
    "resnet12": tiny.RESNET | {"dropout": 0.2},
    "frozen": tiny.RESNET | {"frozen": True},
}
LABELS = {"shared": {}, "growing": {"labels": "growing"}}
SMALL = {"ways": 2, "length": 2, "meta_batch": 1, "eval_length": 2, "eval_runs": 1, "lr": 0.02}
SGD = {"inner_steps": 1, "inner.rates": "learned", "inner.ewc": 1, "inner.replay": 100}

MINE = """
    class Attributes(seqml.InnerLearner):
        def setup(self):
            nn = torch.nn
            self.layers = nn.Sequential(nn.Linear(self.size, 5), nn.BatchNorm1d(5), nn.Dropout(0.2))
            self.centre, self.tasks, self.calls = self.zeros(5), 0, 0
        def start(self):
            return {}
        def learn(self, state, inputs, labels):
            h, self.calls = self.layers(self.embed(inputs)), self.calls + 1
            if self.layers.training:
                self.tasks += 1
                self.centre = self.centre + (h.detach().mean(0) - self.centre) / self.tasks
                h = h + 0.1 * torch.from_numpy(self.rng.normal(size=h.shape)).to(h)
            return state | {label: h[labels == label].mean(0) for label in labels.unique().tolist()}
        def predict(self, state, inputs):
            means = torch.stack([state[label] for label in sorted(state)])
            return (self.layers(self.embed(inputs)) - self.centre) @ means.T

    class Adapting(Attributes):
        adapts_backbone = True
        def setup(self):
            self.kernel = torch.nn.Parameter(torch.randn(4, self.size))
        def start(self):
            return self.backbone_weights, 0
        def learn(self, state, inputs, labels):
            weights, count = state[0], int(labels.max()) + 1
            with torch.enable_grad():
                leaf = weights if self.second_order else weights.detach().requires_grad_()
                loss = torch.nn.functional.cross_entropy(self.predict((leaf, count), inputs), labels)
                (gradient,) = torch.autograd.grad(loss, leaf, create_graph=self.second_order)
            return weights - 0.1 * gradient, count
        def predict(self, state, inputs):
            return self.embed(inputs, state[0]) @ self.kernel[: state[1]].T
"""


def trial(name, backbone, labels, **more):
    own = SGD if name == "sgd" else {}
    return tiny.on(backbone, tiny.inner(name, **SMALL | LABELS[labels] | own | more))


def check(settings):
    saved, scored = [], []
    with patch("seqml.protocols.tasks.sequences.correct", lambda *x: scored.append(x[0]) or correct(*x)):
        whole = tiny.result(settings, checkpoints=Checkpoints(0, saved.append, pytest.fail))
    assert whole.status == "done"
    for last in {id(each): each for each in (saved[0], saved[-1])}.values():  # Training, and scoring.
        resumed = tiny.result(settings, checkpoints=Checkpoints(1e9, pytest.fail, pytest.fail, last))
        assert figures(resumed) == figures(whole)

    start = tiny.begin(settings, dtype=torch.float32)
    trained, untrained = load(whole.weights), start.network.layout.split(start.phi)
    assert all(not x.equal(trained[name]) for name, x in untrained.items() if x.dim() != 1)

    # The trained model learns the first task. An untrained one loads its file, and learns the second.
    tasks, first, file = reference.first_test_sequence(start), tiny.model(settings, whole), io.BytesIO()
    first.learn(pixels(tasks.support[0]), reference.labels(start, tasks.support, 0))
    torch.save(first.state_dict(), file)
    model = start.config.load_model(start.weights() | start.frozen_weights(), 0, None, "cpu")
    model.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    model.learn(pixels(tasks.support[1]), reference.labels(start, tasks.support, 1))
    answers = torch.cat([model.logits(pixels(query)) for query in tasks.query])
    # Validation comes last. Each split is scored after its first task, and then on both.
    tiny.close(answers, torch.cat(scored[1 : len(scored) // 2]).flatten(0, 1), 1e-3)
    right = torch.cat([reference.labels(start, tasks.query, t) for t in range(2)])
    assert 100 * (answers.argmax(1) == right).double().mean() == pytest.approx(whole.metrics["acc"])


def pixels(images):
    return (255 * images).round().byte().movedim(1, -1).numpy()


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("name", [*BUILT_IN["inner"], "nearest:Nearest"])
@pytest.mark.slow
def test_it_trains_resumes_exactly_and_gives_a_model_that_scores_alike(name, backbone, labels, examples):
    check(trial(name, BACKBONES[backbone], labels))


def test_so_does_oml():
    options = {"inner.adapt": "head", "inner.batch": 4, "meta_gradient": "second", "image_size": 43}
    check(trial("sgd", {"name": "oml", "width": 4}, "growing", **options))


@pytest.mark.parametrize(
    "settings",
    [
        trial("mine:Attributes", "conv", "growing"),
        trial("mine:Attributes", tiny.RESNET, "shared"),
        trial("mine:Adapting", "conv", "shared", meta_gradient="second"),
        trial("mine:Adapting", tiny.RESNET, "growing"),
    ],
)
def test_so_does_a_users_learner_with_attributes_or_an_inner_loop(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.own_method(tmp_path, MINE)
    check(settings)

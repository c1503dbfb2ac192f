"""`bn_eval: support`, against stock modules whose running statistics are set to the support set's."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks import plain
from seqml.errors import InputError
from tests import tiny
from tests.seqml.learners.test_maml import stock
from tests.seqml.protocols.test_domains import evaluation_episodes

CONV = tiny.DOMAINS | {"bn_eval": "support", "domains": ["a"], "steps": 1, "eval_tasks": 3, "lr": 0.05}
NORMALISED = CONV | {"trunk_norm": "shared_bn"}
INNER = {"inner_steps": 1, "inner_lr": 0.1}


def own():
    layers = nn.Conv2d(3, 2, 3, stride=4), nn.BatchNorm2d(2, affine=False), nn.Dropout(), nn.Flatten()
    return nn.Sequential(*layers, nn.BatchNorm1d(32, eps=0.1))


class Centring(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 2, 3), nn.Flatten())

    def forward(self, images):
        return super().forward(images - images.mean(0))


@torch.no_grad()
def set_by(model, support):
    def measure(layer, given):
        rows = given[0].transpose(0, 1).flatten(1)
        layer.running_mean, layer.running_var = rows.mean(1), rows.var(1, correction=0)

    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]
    hooks = [layer.register_forward_pre_hook(measure) for layer in norms]
    model.eval()(support)
    for hook in hooks:
        hook.remove()
    return model


def expected_logits(run, support, query):
    network, learner = run.network, run.config.learner
    if learner == "protonet":
        if run.config.backbone == "conv":
            trunk, [head] = tiny.plain_copy(run)
        else:
            trunk = copy.deepcopy(network.module)
            head = tiny.fill(nn.Linear(network.size, network.size), network.head(0))
        model = set_by(nn.Sequential(trunk, head), support)
        return plain.prototype_logits(model(support)[None], model(query)[None], 3)[0]
    model = stock(run)
    F.cross_entropy(model(support), plain.labels(support, 3)).backward()
    torch.optim.SGD((model if learner == "maml" else model[-1]).parameters(), INNER["inner_lr"]).step()
    return set_by(model, support)(query)


@pytest.mark.parametrize(
    "settings",
    [
        CONV,
        NORMALISED,
        tiny.on(tiny.RESNET, CONV),
        tiny.on(own, CONV),
        NORMALISED | INNER | {"learner": "anil"},
        NORMALISED | INNER | {"learner": "maml"},
    ],
    ids=["conv", "normalised", "resnet12", "own", "anil", "maml"],
)
def test_each_episode_of_a_batch_is_normalised_by_its_own_support_set(settings):
    run = tiny.finish(tiny.begin(settings))
    support, query = map(torch.cat, zip(*evaluation_episodes(run, "test", 0), strict=True))
    expected = torch.stack([expected_logits(run, *episode) for episode in zip(support, query, strict=True)])
    tiny.close(run.method.snapshot().logits(tiny.episodes(support, query)), expected, 1e-7)
    right = expected.argmax(2) == plain.labels(query, 3)
    assert run.scores()["matrix"] == [[pytest.approx(100 * right.double().mean().item())]]


def test_a_loaded_model_scores_as_its_trial_and_no_query_affects_another():
    run, model = tiny.begin(NORMALISED, dtype=torch.float32), tiny.model(NORMALISED, tiny.result(NORMALISED))
    images, labels = tiny.dataset("a", 17).splits["test"].images[:20], [0, 0, 1, 1, 2, 2]
    logits = model.logits(images[:6], labels, images[6:])
    x = torch.tensor(images).movedim(-1, 1) / 255
    tiny.close(logits, expected_logits(tiny.finish(run), x[:6], x[6:]), 1e-4)
    tiny.close(model.logits(images[:6], labels, images[6:7]), logits[:1], 1e-4)


def test_a_module_that_mixes_its_batch_in_another_way_is_refused():
    with pytest.raises(InputError, match=r"bn_eval: what .* depends on chance, or on its batch"):
        tiny.begin(tiny.on(Centring, CONV))

"""A module's running statistics: each domain has its own, and a held layer's never move."""

import copy
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load

from seqml.errors import InputError
from tests import tiny
from tests.tiny import close

RESNET = tiny.on(tiny.RESNET, tiny.DOMAINS)
NETS = """
    from torch import nn
    class Centred(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("centre", torch.zeros(4))
        def forward(self, x):
            if self.training:
                self.centre = x.detach().mean(0)
            return (x - self.centre).relu()
    def centred():
        return nn.Sequential(nn.Flatten(), nn.LazyLinear(4), Centred())
    class Net(nn.Module):
        def __init__(self, how=""):
            super().__init__()
            self.how = how
            self.early = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.5), nn.ReLU())
            self.late = nn.Sequential(nn.Conv2d(4, 4, 3), nn.AdaptiveAvgPool2d(2), nn.Flatten())
            self.early[1].running_mean.fill_(0.3)
            if how == "frozen":
                self.early.requires_grad_(False)
            if how == "eval":
                self.early.eval()
        def train(self, mode=True):
            super().train(mode)
            if self.how == "override":
                self.early.eval()
            return self
        def forward(self, x):
            return self.late(self.early(x))
    def probed():
        return Net().eval()
    class Growing(Centred):
        def forward(self, x):
            self.centre = torch.cat([self.centre, x.new_zeros(int(self.training))])
            return x
    def growing():
        return nn.Sequential(nn.Flatten(), nn.LazyLinear(4), Growing())
"""


@pytest.fixture(autouse=True)
def nets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.own_method(tmp_path, NETS)


def statistics(run, domain):
    named = run.network.backbone.named_tensors(domain)
    return torch.cat([each.flatten() for name, each in named.items() if "running" in name])


@pytest.mark.parametrize("backbone", [tiny.RESNET, "mine:centred"], ids=["resnet12", "own buffers"])
@pytest.mark.parametrize("heads", ["per_domain", "none"])
def test_a_trunk_that_cannot_move_forgets_nothing(backbone, heads):
    method = {"name": "constant-rate", "rate": 0}
    settings = tiny.on(backbone, tiny.DOMAINS | {"method": method, "heads": heads, "eval_tasks": 30})
    metrics = tiny.result(settings | {"steps": 10}).metrics
    assert metrics["bwt"] == metrics["val_bwt"] == 0


@pytest.mark.parametrize("method", ["er", "joint"])
def test_each_domains_statistics_are_those_of_a_plain_module_on_its_own_batches(method, monkeypatch):
    run = tiny.begin(RESNET | {"method": method, "lr": 0.05})
    backbone, features = run.network.backbone, type(run.network.backbone).features
    plain = [copy.deepcopy(backbone.module) for _ in range(3)]

    def followed(self, images, norm, batches=1, trunk=None, gates=None, domain=None):
        if norm.trains:
            tiny.fill(plain[int(domain)], run.network.trunk)(images)
        return features(self, images, norm, batches, trunk, gates, domain)

    monkeypatch.setattr(type(backbone), "features", followed)
    while not run.finished:
        before = run.method.domain
        run.advance()
        plain[run.method.domain] = copy.deepcopy(plain[before])  # A domain starts from the one before.
    for domain, module in enumerate(plain):
        expected = [each for name, each in module.named_buffers() if "running" in name]
        close(statistics(run, domain), torch.cat(expected))


@pytest.mark.parametrize("method", ["er", "agem", "der", "mer", "block-lr", "anchored-er"])
@pytest.mark.parametrize("update", ["own_domain", "none"])
def test_remembered_episodes_move_their_own_domains_statistics_if_they_may(method, update):
    run = tiny.reach(tiny.begin(RESNET | {"method": {"name": method, "memory_bn_update": update}}), 1)
    before = statistics(run, 0)
    run.advance()
    assert statistics(run, 0).allclose(before, 0, 1e-12) == (update == "none")


def test_a_snapshot_and_lwf_take_a_past_domains_statistics_with_its_head():
    run = tiny.reach(tiny.begin(RESNET | {"method": "lwf"}), 2)
    method, batch = run.method, run.method.sample()
    past = run.method.sample(domain=0)
    then = method.snapshot().logits(past), method.snapshot().logits(batch, domain=0)
    features = run.learner.features(batch)  # It moves the current domain's statistics alone.
    assert method.snapshot().logits(past).equal(then[0])
    assert method.snapshot().logits(batch, domain=0).equal(then[1])
    assert method.distillation(batch, features).item() == 0


@pytest.mark.parametrize("how", ["frozen", "eval", "override"])
@pytest.mark.parametrize(
    "trial",
    [tiny.DOMAINS | {"method": "er"}, tiny.DOMAINS | {"learner": "maml", "inner_steps": 1}, tiny.TASKS],
    ids=["protonet", "maml", "tasks"],
)
def test_a_held_layer_never_moves_and_is_scored_as_it_was_trained(how, trial):
    settings = tiny.on({"name": "mine:Net", "how": how}, trial)
    result = tiny.result(settings)
    saved = load(result.weights) | (load(result.frozen_weights) if result.frozen_weights else {})
    means = [each for name, each in saved.items() if name.endswith("early.1.running_mean")]
    close(torch.cat(means), [0.3] * 4, 1e-7)
    model, images = tiny.model(settings, result), torch.rand(4, 3, 9, 9)
    close(model(images[:1]), model(images)[:1], 1e-5)
    close(model.train().backbone(images), model.eval().backbone(images), 1e-6)


def test_a_held_layer_trains_as_in_evaluation_mode():
    run = tiny.begin(tiny.on({"name": "mine:Net", "how": "eval"}, tiny.DOMAINS))
    batch = run.method.sample()
    close(run.method.logits(batch), run.method.snapshot().logits(batch))


def test_a_new_network_that_was_left_in_evaluation_mode_is_refused():
    with pytest.raises(InputError, match=r"whole module is in eval\(\).*Call train\(\)"):
        tiny.rehearse(tiny.on("mine:probed", tiny.DOMAINS))


def test_a_snapshot_from_a_domains_end_scores_its_remembered_episodes_with_its_statistics():
    run = tiny.reach(tiny.begin(RESNET | {"method": "er"}), 0, 3)
    teacher, [episode] = run.method.snapshot(), run.method.memory.of_any(1, 1)
    assert teacher.logits(episode).equal(teacher.logits(replace(episode, domain=0)))


def test_dropout_is_no_drift():
    method = {"name": "anchored-er", "replay_weight": 0}
    method = tiny.reach(tiny.begin(RESNET | {"backbone.dropout": 0.5, "method": method}), 1).method
    assert method.remembered_loss(method.replayed()).item() == 0


def test_a_buffer_that_grows_is_refused():
    with pytest.raises(InputError, match=r"its buffer 2\.centre has changed its shape"):
        tiny.result(tiny.on("mine:growing", tiny.DOMAINS))

"""A module as the trunk: its parameters, statistics and blocks, and what is refused."""

import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load, save
from torch import nn

from benchmarks import plain
from seqml.errors import InputError
from seqml.networks.backbones.resnet12 import resnet12
from seqml.networks.module import ModuleTrunk
from seqml.networks.norm import Norm
from tests import tiny
from tests.tiny import close

RESNET = tiny.on(tiny.RESNET, tiny.DOMAINS)
NORMALISED = tiny.DOMAINS | {"trunk_norm": "shared_bn"}
both = pytest.mark.parametrize("settings", [NORMALISED, RESNET], ids=["conv", "resnet12"])


def test_resnet12_has_the_published_size():
    module = resnet12(84)
    assert sum(each.numel() for each in module.parameters()) == 12_424_320
    assert (
        sum(layer.kernel_size == (3, 3) for layer in module.modules() if isinstance(layer, nn.Conv2d)) == 12
    )


def test_resnet12_computes_what_the_usual_order_of_layers_does():
    ours, images = resnet12(17, (3, 5)).double(), tiny.random_like(torch.empty(4, 3, 17, 17))
    close(ours(images), tiny.fill(plain.resnet12((3, 5)), tiny.vector(ours))(images))


def test_training_is_that_of_a_plain_loop_with_adam():
    run = tiny.begin(
        RESNET | {"heads": "none", "weight_decay": 0.1, "schedule": "cosine", "steps": 4, "lr": 0.01}
    )
    module = copy.deepcopy(run.network.module).train()
    adam = torch.optim.Adam(module.parameters(), 0.01, weight_decay=0.1)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(adam, 4)
    for _ in range(4):
        batch = tiny.peek(run, run.method.sample)
        support, query = (module(x.flatten(0, 1)).unflatten(0, (2, -1)) for x in (batch.support, batch.query))
        logits = -torch.cdist(query, support.unflatten(1, (3, 2)).mean(2)).square()
        adam.zero_grad()
        F.cross_entropy(logits.flatten(0, 1), torch.arange(3).repeat_interleave(3).repeat(2)).backward()
        adam.step()
        cosine.step()
        run.advance()
    for name, expected in module.state_dict().items():
        close(run.weights()[f"trunk.{name}"], expected, 1e-6)


@both
def test_the_module_computes_the_trunk_and_follows_it(settings):
    run = tiny.begin(settings)
    module = run.network.module.eval()
    tiny.reach(run, 0, 2)
    images = run.method.sample().query[0]
    close(module.eval()(images), run.network.backbone.features(images, Norm.RUNNING))
    close(tiny.vector(module), run.network.trunk)


@both
def test_a_gradient_is_whole_whichever_way_the_weights_were_used(settings):
    run = tiny.begin(settings)
    method, module, batch = run.method, run.network.module, run.method.sample()

    def gradient(loss):
        return method.gradients(loss, method.trunk)[0]

    whole = gradient(run.learner.loss(batch, trunk=method.trunk))
    penalty = sum(each.square().sum() for each in module.parameters())
    close(gradient(run.learner.loss(batch) + penalty + method.trunk.sum()), whole + 2 * method.trunk + 1)
    run.learner.loss(batch).backward()
    close(method.trunk.grad, whole)
    close(torch.cat([each.grad.flatten() for each in module.parameters()]), whole)
    first = next(module.parameters()).requires_grad_(False).numel()
    close(gradient(run.learner.loss(batch)), torch.cat([0 * whole[:first], whole[first:]]))


def test_only_the_current_domains_training_moves_its_statistics():
    run = tiny.reach(tiny.begin(RESNET | {"method": "er"}), 1)
    before = [each.clone() for each in run.network.module.buffers()]
    run.learner.loss(run.method.memory.of_domain(0, 2))
    run.learner.loss(run.method.sample(), track=False)
    run.method.snapshot().logits(run.method.sample())
    run.accuracy("test", 0)
    assert all(map(torch.equal, before, run.network.module.buffers()))
    run.advance()
    assert not any(map(torch.equal, before, run.network.module.buffers()))


@pytest.mark.parametrize("bn_eval", ["running", "batch"])
def test_dropout_acts_in_training_alone(bn_eval):
    run = tiny.begin(RESNET | {"backbone.dropout": 0.5, "bn_eval": bn_eval})
    batch, frozen = run.method.sample(), run.method.snapshot()
    assert frozen.logits(batch).equal(frozen.logits(batch))
    assert not run.method.logits(batch).equal(run.method.logits(batch))


def test_one_seed_gives_one_start_and_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    one, same, other = (
        tiny.begin(RESNET | {"method": m}, seed).network.trunk
        for m, seed in (("er", 0), ("ucb", 0), ("er", 1))
    )
    assert one.equal(same) and not one.equal(other)
    assert torch.get_rng_state().equal(before)


def test_a_blocks_hypergradient_is_the_slope_of_the_memory_loss():
    options = {"name": "block-lr", "blocks": 2, "memory_bn_update": "none"}
    run = tiny.reach(tiny.begin(RESNET | {"method": options}), 1)
    method, u = run.method, tiny.random_like(run.network.trunk)
    assert method.rates.shape == (8, 2)
    first = run.network.trunk_layout.split(method.per_weight(torch.arange(16.0).view(8, 2)))
    names = "0.main.0.weight", "0.main.1.bias", "0.main.3.weight"
    assert [first[name].reshape(3, -1)[:, 0].tolist() for name in names] == [[0, 0, 1], [0, 0, 1], [2, 2, 3]]
    start, way = method.trunk.detach().clone(), tiny.random_like(method.rates, 1)
    found = tiny.peek(run, lambda: method.hypergradient(u))

    def memory_loss(rates):
        method.trunk.detach().copy_(start - u * method.per_weight(rates))
        return tiny.peek(run, method.memory_loss)

    close((found * way).sum(), tiny.slope(memory_loss, 0 * way, way, 1e-7), 1e-4)


def test_a_frozen_backbone_embeds_each_image_once_and_gives_the_same_figures(monkeypatch, tmp_path):
    monkeypatch.setenv("SEQML_CACHE", str(tmp_path))
    settings = RESNET | {"backbone.frozen": True, "method": "er", "domains": ["omniglot", "a"]}
    seen, features = [], ModuleTrunk.features
    monkeypatch.setattr(
        ModuleTrunk, "features", lambda self, x, *a, **k: seen.extend(x) or features(self, x, *a, **k)
    )
    once = tiny.finish(tiny.begin(settings))
    seen = [image for image in seen if not any(map(image.equal, once.network.backbone.probe))]
    assert len(seen) == len({image.numpy().tobytes() for image in seen}) > 0
    monkeypatch.setattr("seqml.networks.fast.lookup.FrozenSampler.features", lambda self, index: None)
    always = tiny.finish(tiny.begin(settings))
    close(torch.stack(tiny.heads(once.network)), torch.stack(tiny.heads(always.network)), 1e-6)
    assert once.scores() == always.scores()


def test_images_that_a_method_changes_are_embedded_anew():
    run = tiny.begin(RESNET | {"backbone.frozen": True})
    batch = run.method.sample()
    before = run.method.logits(batch)
    close(run.method.logits(batch.pick(1))[0], before[1])
    assert not run.method.logits(replace(batch, query=1 - batch.query)).allclose(before)
    batch.query.mul_(0.5)
    assert not run.method.logits(batch).allclose(before)


OWN = """
    from torch import nn
    class Odd(nn.Module):
        def __init__(self, image_size: int, width=3, gain: float = 1):
            super().__init__()
            self.first, self.lazy = nn.Conv2d(3, width, image_size - 1), nn.LazyLinear(4)
            self.a, self.b, self.unused = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(1, 1)
            self.b.weight, self.gain, self.count = self.a.weight, nn.Parameter(torch.tensor(gain)), 0
            self.first.requires_grad_(False)
            self.offset = torch.randn(4)
            self.register_buffer("level", torch.zeros(()))
            self.register_buffer("mask", torch.tensor(-torch.inf))
        def forward(self, x):
            if self.training:
                self.count, self.level = self.count + 1, self.level + x.mean() * np.random.rand()
            x = self.lazy(self.first(x).view(len(x), -1))
            return self.b(self.a(x + self.level + self.offset).tanh()) * self.gain * (1 + self.count / 10)
    def batchwise():
        return nn.Sequential(nn.BatchNorm2d(3, track_running_stats=False), nn.Flatten())
    def spectral():
        return nn.Sequential(nn.Flatten(), nn.utils.parametrizations.spectral_norm(nn.Linear(3 * 17**2, 8)))
    def hooked():
        return nn.Sequential(nn.Flatten(), nn.utils.spectral_norm(nn.Linear(3 * 17**2, 8)))
    class Keeper(seqml.Learner):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.heat = nn.Parameter(torch.ones(()))
        def logits(self, embedded): ...
    class Stepper(seqml.Learner):
        def initial_weights(self, size, rng): return {"w": rng.standard_normal((size, 3))}
        def logits(self, embedded):
            w = self.weights(embedded)["w"]
            with torch.enable_grad():
                [g] = torch.autograd.grad(self.cross_entropy(embedded.support @ w), w)
            return embedded.query @ (w - g)
    class Direct(seqml.Method):
        def loss(self, batch): return self.network.module(batch.query[0]).mean() + self.learner.loss(batch)
    def maps(): return nn.Conv2d(3, 2, 3)
    def grey(): return nn.Conv2d(1, 2, 3)
    def nothing(): pass
    def broken():
        return 1 / 0
    class Wide(seqml.Learner):
        def logits(self, embedded): return embedded.query
    class Blank(seqml.Learner): pass
    def crop(images): return images[..., 1:]
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.own_method(tmp_path, OWN)


@pytest.mark.parametrize("method", ["block-lr", {"name": "mer", "rounds": 1}])
def test_an_awkward_module_trains_and_resumes_exactly(own, method):
    settings = tiny.on({"name": "mine:Odd", "width": 2}, tiny.DOMAINS | {"method": method, "steps": 2})
    run, result = tiny.begin(settings, dtype=torch.float32), tiny.run_and_resume(settings)
    start, end = run.weights() | run.frozen_weights(), load(result.weights) | load(result.frozen_weights)
    assert {"trunk.first.weight", "trunk.unused.weight", "trunk.mask"} <= start.keys()
    moved = {name for name in start if name.startswith("trunk.") and not start[name].equal(end[name])}
    assert {"trunk.a.weight", "trunk.gain", "trunk.level", "trunk.lazy.weight"} <= moved
    assert not moved & {"trunk.first.weight", "trunk.unused.weight", "trunk.mask"}


def test_a_loaded_module_has_its_layers_plain_tensors_and_numbers(own):
    settings = tiny.on("mine:Odd", tiny.DOMAINS | {"domains": "a", "heads": "none"})
    run, images = tiny.finish(tiny.begin(settings, 1, dtype=torch.float32)), torch.rand(2, 3, 17, 17)
    saved = load(save({k: v.detach().clone() for k, v in (run.weights() | run.frozen_weights()).items()}))
    model = run.config.load_model(saved, 1, None, "cpu")
    close(model.backbone(images), run.network.module.eval()(images))


@pytest.mark.parametrize("learner", [{"bn_eval": "batch"}, {"learner": "maml", "inner_steps": 1}])
def test_buffers_that_training_needs_move_whatever_scoring_reads(own, learner):
    run = tiny.begin(tiny.on("mine:spectral", tiny.DOMAINS | learner | {"lr": 0.05}))
    before = [each.clone() for each in run.network.module.buffers()]
    tiny.reach(run, 0, 2)
    assert not any(map(torch.allclose, before, run.network.module.buffers()))


def test_a_weight_that_each_pass_computes_anew_is_no_statistic(own):
    assert tiny.result(tiny.on("mine:hooked", tiny.DOMAINS | {"method": "anchored-er"})).status == "done"


@pytest.mark.parametrize("parts", [{"method": "mine:Direct"}, {"method": "er", "learner": "mine:Stepper"}])
def test_direct_use_of_the_module_and_a_learners_inner_loop_resume_exactly(own, parts):
    assert tiny.run_and_resume(RESNET | parts | {"domains": ["a", "b"]}).metrics["acc"] > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "mine:maps"}, r"should give features \(2, size\), and gives \(2, 2, 82, 82\)"),
        ({"backbone": "mine:maps", "protocol": "tasks"}, r"and gives \(2, 2, 26, 26\)"),
        ({"backbone": "mine:grey"}, "backbone: .*RuntimeError: .*1 channels"),
        ({"backbone": "mine:nothing"}, "should return an nn.Module; got a NoneType"),
        ({"backbone": "mine:broken"}, r"mine.py, line \d+: ZeroDivisionError"),
        ({"backbone": "mine:map"}, "has no function named map. Did you mean 'maps'"),
        ({"backbone": "mine:Odd", "backbone.width": "wide"}, "backbone.width: should be a valid integer"),
        ({"backbone": "mine:Odd", "backbone.widht": 1}, "Did you mean 'backbone.width'"),
        ({"backbone": "resnet"}, "unknown backbone 'resnet'. Did you mean 'resnet12'"),
        ({"backbone": "microsoft/resnet-18"}, "write {name: pretrained, model: microsoft/resnet-18}"),
        ({"backbone": "resnet12", "image_size": 8}, "image_size: 8 is too small for resnet12"),
        ({"backbone": "resnet12", "filters": 8}, "filters: applies to no trial here; .* backbone conv"),
        ({"backbone": "pretrained"}, "backbone.model: needs a value"),
        ({"learner": "mine:Wide"}, r"should give \(episodes, ways \* queries, ways\), here \(3, 50, 5\)"),
        ({"backbone": "mine:batchwise"}, "depends on its batch.* needs `bn_eval: batch`"),
        ({"backbone": "mine:batchwise", "bn_eval": "batch", "backbone.frozen": True}, "cannot be frozen"),
        ({"learner": "mine:Keeper"}, "attribute heat would be neither trained nor saved"),
        ({"learner": "mine:Blank"}, "Blank has to define logits"),
        ({"learner": "maml", "bn_eval": "running"}, "learner maml keeps no running statistics"),
        ({"augment": "mine:crop"}, "augment: mine:crop should return images as it got them"),
        ({"augment": ["flop"]}, "Did you mean 'flip'"),
    ],
)
def test_a_misfit_is_refused_before_any_training(own, settings, message):
    with pytest.raises(InputError, match=message):
        tiny.rehearse({"protocol": "domains"} | settings)

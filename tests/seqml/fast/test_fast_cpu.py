"""The fast CPU paths against torch's own layers. They serve single precision, and here double too."""

import platform
from unittest.mock import patch

import psutil
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

from benchmarks import plain
from seqml.networks.fast import batch_norm, convolution, cpu, layers, rerouting
from seqml.networks.fast.convolution import Convolution
from seqml.networks.fast.heap import keeping_freed_memory
from seqml.networks.fast.lockstep import Lockstep
from seqml.networks.fast.rerouting import Rerouting
from seqml.networks.fast.winograd import Transform
from seqml.networks.norm import Norm
from tests import tiny
from tests.seqml.fast.test_layers import agree, normal, pictures

CAPABILITY = torch.backends.cpu.get_cpu_capability()
needs_x86 = pytest.mark.skipif(not CAPABILITY.startswith("AVX"), reason="Winograd's algorithm is for x86")


@pytest.fixture
def transforms():
    """Notes each use of Winograd's algorithm."""
    with patch.object(Transform, "__call__", autospec=True, side_effect=Transform.__call__) as noted:
        yield noted


def take_always(monkeypatch):
    """On tiny networks, in double precision, and in several chunks."""
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(rerouting, "processor", lambda: "AMD")
    monkeypatch.setattr(layers, "CPU_CHUNK_BYTES", 20_000)
    monkeypatch.setattr(convolution, "CHUNK_PIXELS_PER_CHANNEL", 70)
    for module in (batch_norm, convolution, rerouting, cpu):
        monkeypatch.setattr(module, "is_plain_float", lambda *_: True)
        for name in [name for name in vars(module) if name.startswith(("FEWEST_", "SMALL_"))]:
            monkeypatch.setattr(module, name, 0)


def last(x):
    return x.contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(("height", "width"), [(1, 1), (2, 5), (7, 7), (8, 3), (9, 1), (21, 10), (33, 2)])
def test_a_convolution_and_its_first_two_derivatives(height, width, transforms, monkeypatch):
    take_always(monkeypatch)
    inputs = [normal(9, 2, height, width), normal(3, 2, 3, 3), normal(3)]
    agree(lambda x, w, bias: Convolution(w)(x, bias), lambda *x: F.conv2d(*x, padding=1), inputs, "cpu")
    assert transforms.called


LAYERS = {
    "batch norm": (lambda x, *w: F.batch_norm(last(x), None, None, *w, True), (5, 3, 4, 6), (3,), (3,)),
    "bare batch norm": (lambda x: F.batch_norm(last(x), None, None, training=True), (5, 3, 4, 6)),
    "linear": (F.linear, (2, 7, 3), (4, 3), (4,)),
    "group norm": (lambda x, *w: F.group_norm(last(x), 2, *w), (2, 4, 3, 5), (4,), (4,)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_rerouted_layer_and_its_first_two_derivatives(name, monkeypatch):
    take_always(monkeypatch)
    layer, *shapes = LAYERS[name]
    inputs = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]

    def rerouted(*inputs):
        with Rerouting():
            return layer(*inputs)

    agree(rerouted, layer, inputs, "cpu")
    ours, theirs = (each(*(x.requires_grad_() for x in inputs)) for each in (rerouted, layer))
    assert ours.stride() == theirs.stride()
    assert ours.grad_fn.name() != theirs.grad_fn.name()


@needs_x86
@pytest.mark.parametrize("side", [14, 16, 42])
def test_single_precision_stays_within_a_hundred_thousandth(side, transforms):
    x, kernel, y = normal(11, 64, side, side).relu(), normal(64, 64, 3, 3), normal(11, 64, side, side, seed=1)

    def derivatives(dtype):
        inputs = [each.to(dtype).requires_grad_() for each in (x.clone(), kernel.clone())]
        output = Convolution(inputs[1])(inputs[0])
        return output, *torch.autograd.grad(output, inputs, y.to(dtype))

    exact = derivatives(torch.float64)
    assert not transforms.called
    for ours, theirs in zip(derivatives(torch.float32), exact, strict=True):
        assert (ours - theirs).norm() < 1e-5 * theirs.norm()
    assert transforms.called


TRIALS = {
    "seqfomaml": tiny.TASKS,
    "second order": tiny.TASKS | {"meta_gradient": "second", "length": 2},
    "gates": tiny.DOMAINS | {"method": "hat", "depth": 3, "domains": ["a", "b"]},
    "support": tiny.DOMAINS | {"trunk_norm": "shared_bn", "bn_eval": "support", "domains": ["a"]},
    "resnet12": tiny.on(tiny.RESNET, tiny.DOMAINS | {"learner": "maml", "inner_steps": 1, "domains": ["a"]}),
}


@pytest.mark.parametrize("name", TRIALS)
def test_a_trial_is_the_same_on_them(name, transforms, monkeypatch):
    usual = tiny.finish(tiny.begin(TRIALS[name]))
    assert not transforms.called
    take_always(monkeypatch)
    fast = tiny.finish(tiny.begin(TRIALS[name]))
    assert transforms.called
    assert fast.log.curves["loss"] == pytest.approx(usual.log.curves["loss"])
    assert fast.scores() == usual.scores()


@pytest.mark.parametrize(("side", "depth"), [(2, 1), (9, 2), (19, 3), (28, 4)])
def test_the_gradient_by_hand_is_autograds_of_the_plain_network(side, depth, monkeypatch):
    take_always(monkeypatch)
    monkeypatch.setattr(convolution, "FEWEST_PIXELS", 100)  # The last layers stay direct.
    monkeypatch.setattr(Lockstep, "forward", None)
    run = tiny.begin(tiny.TASKS | {"image_size": side, "depth": depth})
    weights, images = normal(len(run.phi)), pictures(6, 1, side, side)  # Scales of both signs, and ties.
    loss, gradient = run.lockstep.gradient(weights[None], run.lockstep.sets(images[None, None]))
    network = tiny.fill(plain.classifier(1, side, 4, depth, 3), weights)
    expected = F.cross_entropy(network(images), plain.labels(images, 3))
    parts = torch.autograd.grad(expected, [*network.parameters()])
    tiny.close(loss[0], expected.detach())
    tiny.close(gradient[0], torch.cat([part.flatten() for part in parts]))


def test_a_step_of_the_papers_network_has_the_gradient_of_double_precision(monkeypatch):
    """It takes a median, since one pooling window that rounds the other way can move a gradient by 1%."""
    monkeypatch.setattr(Lockstep, "forward", None)
    papers = {"filters": 64, "depth": 4, "image_size": 28, "augment": "crop", "queries": 6}
    settings = tiny.TASKS | papers | {"length": 1, "meta_batch": 1, "inner_steps": 1, "inner_lr": 0}

    def error(seed):
        runs = [tiny.begin(settings, seed, dtype=dtype) for dtype in (torch.float32, torch.float64)]
        for run in runs:
            run.advance()
        ours, exact = (run.moments["m"] for run in runs)
        return (ours - exact).norm() / exact.norm()

    assert sorted(map(error, range(7)))[3] < 3e-5


@needs_x86
@pytest.mark.parametrize(("filters", "fast"), [(31, False), (48, True)])
def test_a_result_says_whether_it_could_take_them(filters, fast, transforms):
    wide = tiny.DOMAINS | {
        "filters": filters,
        "image_size": 24,
        "domains": ["a"],
        "steps": 1,
        "eval_tasks": 1,
    }
    assert tiny.result(wide).provenance["fast_cpu"] == (CAPABILITY if fast else None)
    assert transforms.called == fast


LARGE = tiny.DOMAINS | {"image_size": 84}


@pytest.mark.parametrize("settings", [LARGE | {"trunk_norm": "shared_bn"}, tiny.on(tiny.RESNET, LARGE)])
def test_batch_norm_stays_accurate_on_a_large_batch_of_flat_images(settings):
    images = last(F.pad(pictures(60, 3, 12, 12), (36,) * 4, value=1))

    def outcome(dtype):
        backbone = tiny.begin(settings, dtype=dtype).network.backbone
        features = backbone.features(images.to(dtype), Norm.TRACK)
        return features, torch.cat([x.flatten() for x in backbone.buffers().values() if x.dim()])

    for ours, exact in zip(outcome(torch.float32), outcome(torch.float64), strict=True):
        assert (ours - exact).norm() < 3e-5 * exact.norm()


def test_group_norm_stays_accurate_on_flat_images():
    images = last(F.pad(pictures(2, 16, 12, 12), (36,) * 4, value=0.3))
    with Rerouting():
        ours, exact = F.group_norm(images.float(), 16), F.group_norm(images, 16)
    assert (ours - exact).norm() < 1e-5 * exact.norm()
    assert ours.stride() == images.stride()


def test_augmented_grey_images_are_pooled_with_the_channels_last():
    with patch("torch.nn.functional.max_pool2d", side_effect=F.max_pool2d) as pooling:
        tiny.begin(tiny.TASKS | {"filters": 32, "augment": "crop", "meta_gradient": "reptile"}).advance()
    assert {call.args[0].stride(1) for call in pooling.call_args_list} == {1}


def stock():
    return nn.Sequential(
        nn.Conv2d(3, 48, 1), nn.BatchNorm2d(48), nn.Conv2d(48, 48, 3, padding=1), nn.Flatten()
    )


class Own(nn.Module):
    def __init__(self, declared: bool = False):
        super().__init__()
        self.layers, self.declared = stock()[:3], declared
        if declared:
            self.to(memory_format=torch.channels_last)

    def forward(self, images):
        x = self.layers(images)
        return x.flatten(1) if self.declared else x.view(len(x), -1)


def declaring():
    return Own(declared=True)


@needs_x86
@pytest.mark.parametrize(("backbone", "fast"), [(stock, True), (declaring, True), (Own, False)])
def test_a_users_module_takes_them_if_its_code_cannot_mind(backbone, fast, transforms):
    settings = tiny.DOMAINS | {
        "domains": ["a"],
        "steps": 1,
        "eval_tasks": 1,
        "image_size": 10,
        "heads": "none",
    }
    assert bool(tiny.result(tiny.on(backbone, settings)).provenance["fast_cpu"]) == fast
    assert transforms.called == fast


def loss(net, images, weights=None):
    return (functional_call(net, weights or {}, images) - 1).pow(4).mean()


def recomputed(net, images):
    with Rerouting():
        output = checkpoint(loss, net, images, use_reentrant=False)
    return torch.autograd.grad(output, net[0].weight)[0]


def transformed(net, images):
    """Under `torch.func`, once with the layers' operands untouched and once with them wrapped."""
    with Rerouting():
        one = torch.func.vmap(lambda x: x * loss(net, images) / loss(net, images))(torch.ones(1))
        return one * torch.func.grad(lambda w: loss(net, images, {"0.weight": w}))(net[0].weight)


def batched(net, images):
    with Rerouting():
        output = loss(net, images)
    return torch.autograd.grad(output, net[0].weight, torch.ones(2), is_grads_batched=True)[0][0]


def forward_mode(net, images):
    """The slope along the gradient is its squared length."""
    [gradient] = torch.autograd.grad(loss(net, images), net[0].weight)
    with forward_ad.dual_level(), Rerouting():
        output = loss(net, images, {"0.weight": forward_ad.make_dual(net[0].weight, gradient)})
        return gradient * forward_ad.unpack_dual(output).tangent / gradient.square().sum()


def after_inference(net, images):
    convolution._tiling.cache_clear()
    with Rerouting():
        with torch.inference_mode():
            loss(net, images)
        output = loss(net, images)
    return torch.autograd.grad(output, net[0].weight)[0]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("gradient", [recomputed, transformed, batched, forward_mode, after_inference])
def test_torchs_other_ways_to_a_gradient_still_work(gradient):
    torch.manual_seed(0)
    net, images = stock(), last(torch.rand(4, 3, 32, 32))
    net[1] = nn.BatchNorm2d(48, track_running_stats=False)
    [expected] = torch.autograd.grad(loss(net, images), net[0].weight)
    assert (gradient(net, images) - expected).norm() < 1e-3 * expected.norm()


def test_half_precision_is_left_to_torch():
    net, images = stock(), last(torch.rand(4, 3, 32, 32))
    with torch.autocast("cpu", torch.bfloat16):
        expected = net(images)
        with Rerouting():
            assert net(images).equal(expected)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told")
def test_freed_memory_is_kept_during_a_trial_and_given_back_afterwards():
    def after_use():
        torch.ones(2**25)
        return psutil.Process().memory_info().rss

    with keeping_freed_memory():
        kept = after_use()
    assert kept - after_use() > 2**26

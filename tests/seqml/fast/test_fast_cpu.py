"""The fast CPU paths against torch's own layers. They serve single precision, and here double too."""

import copy
import platform
from unittest.mock import patch

import psutil
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from seqml.devices import fast_cpu
from seqml.networks.fast import convolution, layers, rerouting
from seqml.networks.fast.convolution import Convolution
from seqml.networks.fast.heap import keeping_freed_memory
from seqml.networks.fast.rerouting import Rerouting
from seqml.networks.fast.winograd import Transform
from tests import tiny
from tests.seqml.fast.test_layers import agree, normal
from tests.tiny import close

needs_fast_cpu = pytest.mark.skipif(not fast_cpu(), reason="this processor has no fast paths")


@pytest.fixture
def transforms():
    """Notes each use of Winograd's algorithm."""
    with patch.object(Transform, "__call__", autospec=True, side_effect=Transform.__call__) as noted:
        yield noted


def take_always(monkeypatch):
    """On tiny networks, in double precision, and in several chunks."""
    for module in (convolution, rerouting):
        monkeypatch.setattr(module, "is_plain_float", lambda *_: True)
    for module in ("networks.module", "networks.fast.rerouting"):
        monkeypatch.setattr(f"seqml.{module}.fast_cpu", lambda: "AVX512")
    monkeypatch.setattr(rerouting, "processor", lambda: "AMD")
    monkeypatch.setattr(rerouting, "FEWEST_PRODUCTS", 0)
    monkeypatch.setattr(layers, "CPU_CHUNK_BYTES", 20_000)
    for name, value in {"FEWEST_CHANNELS": 0, "FEWEST_PIXELS": 0, "CHUNK_PIXELS": 70}.items():
        monkeypatch.setattr(convolution, name, value)


@pytest.mark.parametrize(("height", "width"), [(1, 1), (2, 5), (7, 7), (8, 3), (9, 1), (21, 10), (33, 2)])
def test_a_convolution_and_its_first_two_derivatives(height, width, transforms, monkeypatch):
    take_always(monkeypatch)
    inputs = [normal(9, 2, height, width), normal(3, 2, 3, 3), normal(3)]
    agree(lambda x, w, bias: Convolution(w)(x, bias), lambda *x: F.conv2d(*x, padding=1), inputs, "cpu")
    assert transforms.called


@needs_fast_cpu
@pytest.mark.parametrize("side", [14, 16, 42])
def test_single_precision_stays_within_a_hundred_thousandth(side, transforms):
    x, kernel, y = normal(6, 64, side, side).relu(), normal(64, 64, 3, 3), normal(6, 64, side, side, seed=1)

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
    plain = tiny.finish(tiny.begin(TRIALS[name]))
    assert not transforms.called
    take_always(monkeypatch)
    fast = tiny.finish(tiny.begin(TRIALS[name]))
    assert transforms.called
    assert fast.log.curves["loss"] == pytest.approx(plain.log.curves["loss"])
    assert fast.scores() == plain.scores()


@needs_fast_cpu
@pytest.mark.parametrize(("filters", "fast"), [(31, False), (32, True)])
def test_a_result_says_whether_it_could_take_them(filters, fast, transforms):
    wide = tiny.DOMAINS | {"filters": filters, "domains": ["a"], "steps": 1, "eval_tasks": 1}
    assert tiny.result(wide).provenance["fast_cpu"] == (fast_cpu() if fast else None)
    assert transforms.called == fast


class Viewing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return (2 * x.view(len(x), -1)).view_as(x).clone()

    @staticmethod
    def backward(ctx, gradient):
        return (2 * gradient.view(len(gradient), -1)).view_as(gradient)


def winners(x):
    mask = torch.zeros_like(x)
    mask.flatten(1).scatter_(1, x.reshape(len(x), -1).topk(99).indices, 1.0)
    return x * mask


def written_through_a_view(x):
    x = x + 1
    x.reshape(len(x), -1)[:, ::3] *= 2
    return x


def added_in_place(x):
    whole = torch.zeros(len(x), 2 * x.size(1), *x.shape[2:], dtype=x.dtype)
    whole[:, ::2] += x
    return whole[:, ::2]


BETWEEN = {
    "view": lambda x: x.view(2, -1).flip(1).view_as(x),
    "dropout": F.dropout,
    "own backward": Viewing.apply,
    "mask": winners,
    "write": written_through_a_view,
    "slice": added_in_place,
    "list": lambda x: torch.cat(tensors=[x, x]).view(2, -1)[0].view_as(x),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
}


class Net(nn.Module):
    def __init__(self, between, width=4):
        super().__init__()
        self.first, self.norm = nn.Conv2d(3, width, 3, padding=1), nn.BatchNorm2d(width)
        self.second, self.linear = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.Linear(36, 5)
        self.between, self.layouts = between, []

    def forward(self, x):
        x = self.between(F.max_pool2d(self.norm(self.first(x)), 2).relu_())
        y = self.second(x)
        y += x
        self.layouts.append(y.stride())
        return self.linear(y.flatten(2)).view(len(x), -1)


def outcome(net, images):
    torch.manual_seed(1)
    output = net(images)
    return [output, *torch.autograd.grad(output.square().sum(), [*net.parameters()]), *net.buffers()]


@pytest.mark.parametrize("name", BETWEEN)
def test_a_modules_code_sees_no_difference(name, transforms, monkeypatch):
    take_always(monkeypatch)
    torch.manual_seed(0)
    net, images = Net(BETWEEN[name]).double(), normal(4, 3, 12, 12)
    plain = copy.deepcopy(net)
    rerouted = Rerouting()

    def through(images):
        with rerouted:
            return Net.forward(net, images)

    net.forward = through
    for ours, theirs in zip(outcome(net, images), outcome(plain, images), strict=True):
        close(ours, theirs, 1e-8)
    assert net.layouts == plain.layouts
    assert transforms.called


def test_a_modules_pooling_gets_the_channels_last(monkeypatch):
    take_always(monkeypatch)
    net = Net(nn.Identity()).double()
    with patch("torch.max_pool2d", side_effect=torch.max_pool2d) as pooling, Rerouting():
        net(normal(4, 3, 12, 12))
    assert pooling.call_args.args[0].stride(1) == 1


def recomputed(net, images):
    with Rerouting():
        output = checkpoint(net, images, use_reentrant=False)
    return torch.autograd.grad(output.sum(), net[2].weight)[0]


def for_each_image(net, images):
    def loss(weight, batch):
        with Rerouting():
            return torch.func.functional_call(net, {"2.weight": weight}, batch).sum()

    return torch.func.vmap(torch.func.grad(loss), (None, 0))(net[2].weight, images.unflatten(0, (2, -1))).sum(
        0
    )


def in_half_precision(net, images):
    with Rerouting(), torch.autocast("cpu", torch.bfloat16):
        return torch.autograd.grad(net(images).sum(), net[2].weight)[0]


@pytest.mark.parametrize("gradient", [recomputed, for_each_image, in_half_precision])
def test_they_leave_to_torch_what_changes_how_it_computes(gradient, transforms):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(3, 32, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1))
    images = torch.rand(4, 3, 16, 16)
    [expected] = torch.autograd.grad(net(images).sum(), net[2].weight)
    assert (gradient(net, images) - expected).norm() < 0.01 * expected.norm()
    assert not transforms.called


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told")
def test_freed_memory_is_kept_during_a_trial_and_given_back_afterwards():
    def after_use():
        torch.ones(2**25)
        return psutil.Process().memory_info().rss

    with keeping_freed_memory():
        kept = after_use()
    assert kept - after_use() > 2**26

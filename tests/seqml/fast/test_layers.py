"""The fast layers against torch's own, in float64 on a CPU and in single precision on a GPU."""

import os

import pytest
import torch
import torch.nn.functional as F

from seqml.networks.fast import layers
from seqml.networks.fast.folding import fold, output_moments, patch_moments
from tests.tiny import close, random_like

pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
INTERPRETED = "TRITON_INTERPRET" in os.environ
SHAPES = pytest.mark.parametrize(
    ("groups", "channels", "filters", "side"), [(1, 3, 4, 9), (3, 1, 5, 8), (2, 3, 80, 13), (1, 1, 3, 2)]
)


@pytest.fixture(autouse=True)
def gpu_kernels_on_the_cpu(monkeypatch):
    """`test_kernels` runs this file again under Triton's interpreter."""
    if INTERPRETED:
        from seqml.networks.fast import fused

        monkeypatch.setattr(layers, "_fused", lambda like: fused)


def normal(*shape, seed=0):
    return random_like(torch.empty(shape), seed)


def pictures(*shape):
    """With a flat margin, as in handwriting, where every pooling window is a tie."""
    images = normal(*shape).sigmoid()
    images[..., : shape[-1] // 2, :] = 1
    return images


def agree(fast, reference, inputs, device, constants=0):
    """In values, gradients, and the gradients of those."""
    dtype, tolerance = (torch.float64, 1e-9) if device == "cpu" and not INTERPRETED else (torch.float32, 2e-5)

    def derivatives(function, *place):
        tensors = [
            x.to(*place).requires_grad_(n >= constants) for n, x in enumerate(map(torch.clone, inputs))
        ]
        weights, out = tensors[constants:], function(*tensors)
        loss = (out.square() * random_like(out, 1).to(out)).sum()
        first = torch.autograd.grad(loss, weights, retain_graph=True)
        again = torch.autograd.grad(loss, weights, create_graph=True)
        second = torch.autograd.grad(sum(part.square().sum() for part in again), weights)
        return [out, *first, *second]

    for ours, theirs in zip(derivatives(fast, device, dtype), derivatives(reference, "cpu"), strict=True):
        size = theirs.abs().max().clamp(min=1)
        close(ours.cpu().double() / size, theirs / size, tolerance)


@pytest.mark.parametrize("side", [2, 7, 182])
@pytest.mark.parametrize("biased", [True, False])
def test_pooling(side, biased, device):
    def reference(x, bias=None):
        return F.max_pool2d((x if bias is None else x + bias[:, None, None]).relu(), 2)

    x = (4 * normal(2, side, side, 3)).round().movedim(-1, 1)
    agree(layers.pool_relu, reference, [x, normal(3)][: 1 + biased], device)


@SHAPES
def test_the_stem(groups, channels, filters, side, device):
    def fast(images, kernel, bias):
        return layers.stem(images, layers.filters_last(kernel, kernel.dtype), bias.flatten())

    def reference(*tensors):
        return torch.cat(
            [F.max_pool2d(F.conv2d(*own, padding=1).relu(), 2) for own in zip(*tensors, strict=True)], 1
        )

    weights = [normal(groups, filters, channels, 3, 3), normal(groups, filters)]
    agree(fast, reference, [pictures(groups, 7, channels, side, side), *weights], device, constants=1)


@SHAPES
def test_folded_batch_norm(groups, channels, filters, side, device):
    def fast(images, kernel, scale, shift):
        kernel, bias = fold(kernel, scale, shift, *output_moments(kernel, *patch_moments(images)), 1e-3)
        return layers.stem(images, layers.filters_last(kernel, kernel.dtype), bias.flatten())

    def block(images, kernel, scale, shift):
        x = F.batch_norm(F.conv2d(images, kernel, padding=1), None, None, scale, shift, True, eps=1e-3)
        return F.max_pool2d(x.relu(), 2)

    def reference(*tensors):
        return torch.cat([block(*own) for own in zip(*tensors, strict=True)], 1)

    # Scales of both signs: a negative one turns a window's smallest value into its largest.
    weights = [
        normal(groups, filters, channels, 3, 3),
        normal(groups, filters),
        normal(groups, filters, seed=1),
    ]
    agree(fast, reference, [pictures(groups, 7, channels, side, side), *weights], device, constants=1)


def test_nan_gets_through(device):
    x = torch.zeros(1, 1, 4, 4, device=device)
    x[0, 0, 0, 0] = torch.nan
    kernel = torch.ones(2, 1, 3, 3, device=device)
    assert layers.pool_relu(x).isnan().flatten().tolist() == [True, False, False, False]
    assert layers.stem(x[None], kernel, kernel.new_zeros(2)).isnan().sum() == 2

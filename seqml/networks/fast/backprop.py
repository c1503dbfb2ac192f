"""The gradient of SeqFOMAML's network on a CPU, by hand, in fewer passes over memory than autograd needs.

Each layer returns its output, and a function from the output's gradient to the input's. That function also
adds the weights' gradients to `totals`. It may overwrite what the layer kept, so it can be called only once.
"""

from collections.abc import Callable, Mapping
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

from seqml.data.episodes import labels
from seqml.networks.conv import KERAS_EPSILON
from seqml.networks.fast.convolution import Convolution
from seqml.networks.fast.folding import fold, output_moments
from seqml.networks.fast.layers import grey_channel_last

Weights = Mapping[str, Tensor]
Backward = Callable[[Tensor], Tensor]
PIXELS = (0, 2, 3)
MOST_PIXELS = 2**17
"""Of all a task's images. It takes them at once, so more are better left to autograd's chunks."""


@torch.no_grad()
def add_gradient(
    w: Weights, totals: Weights, depth: int, images: Tensor, mean: Tensor, covariance: Tensor
) -> Tensor:
    """Add to `totals` the gradient of the mean cross-entropy, and return that loss.

    The images are grey and come class by class. The mean and the covariance are those of their patches.
    """
    x, first_backward = _first_layer(w, totals, images, mean, covariance)
    backwards = []
    for layer in range(1, depth):
        x, backward = _layer(w, totals, layer, x)
        backwards.append(backward)
    features, kernel = x.flatten(1), w["linear.kernel"]
    logits = F.linear(features, kernel, w["linear.bias"])
    right = labels([len(x) // len(kernel)] * len(kernel), x.device)
    error = (logits.softmax(1) - F.one_hot(right)) / len(x)
    totals["linear.kernel"].addmm_(error.T, features)
    totals["linear.bias"].add_(error.sum(0))
    gradient = (error @ kernel).view(x.shape).contiguous(memory_format=torch.channels_last)
    for backward in reversed(backwards):
        gradient = backward(gradient)
    first_backward(gradient)
    return F.cross_entropy(logits, right)


def _layer(w: Weights, totals: Weights, layer: int, x: Tensor) -> tuple[Tensor, Backward]:
    """Convolve, pool, normalise and apply ReLU.

    With the scale's sign moved into the kernel, batch norm is increasing, so pooling can come first.
    """
    scale = w[f"{layer}.scale"]
    sign = torch.ones_like(scale).copysign(scale)
    y, convolution_backward = Convolution(w[f"{layer}.kernel"] * sign[:, None, None, None]).by_hand(x)
    count = y.numel() // len(sign)
    y -= _maps(y.mean(PIXELS))
    inverse_deviation = (y.square().mean(PIXELS) + KERAS_EPSILON).rsqrt()
    gain = scale.abs() * inverse_deviation
    pooled, largest = F.max_pool2d(y, 2, return_indices=True)
    out = (pooled * _maps(gain)).add_(_maps(w[f"{layer}.shift"])).relu_()

    def backward(gradient: Tensor) -> Tensor:
        _relu_backward(gradient, out, into=gradient)
        by_shift, by_scale = gradient.sum(PIXELS), (gradient * pooled).sum(PIXELS) * inverse_deviation
        by_y = torch.ops.aten.max_pool2d_with_indices_backward(
            gradient.mul_(_maps(gain)), y, 2, 2, 0, 1, False, largest
        )
        # Every value also moves the batch's variance and its mean.
        by_y.addcmul_(y, _maps(gain * by_scale * inverse_deviation / count), value=-1)
        by_y.sub_(_maps(gain * by_shift / count))
        by_x, by_kernel = convolution_backward(by_y)
        totals[f"{layer}.kernel"].addcmul_(by_kernel, sign[:, None, None, None])
        totals[f"{layer}.scale"].addcmul_(by_scale, sign)
        totals[f"{layer}.shift"].add_(by_shift)
        return by_x

    return out, backward


def _first_layer(
    w: Weights, totals: Weights, images: Tensor, mean: Tensor, covariance: Tensor
) -> tuple[Tensor, Callable[[Tensor], None]]:
    """Convolve with batch norm folded in, pool and apply ReLU.

    Pooling is max(a, b) = a + relu(b - a), along both rows of a window and then down. That needs no indices,
    and b - a is the kernel's product with a difference of patches.
    """
    names = ["0.kernel", "0.scale", "0.shift"]
    with torch.enable_grad():
        kernel, scale, shift = leaves = [w[name].detach().requires_grad_() for name in names]
        scaled, bias = fold(kernel, scale, shift, *output_moments(kernel, mean, covariance), KERAS_EPSILON)
        folded = torch.cat([scaled.flatten(1), bias[:, None]], 1)[:, :, None, None]
    patches = _patch_differences(images)
    products = F.conv2d(patches, folded)
    corner, top, bottom, down = products.chunk(4)
    down.add_(bottom.relu_()).sub_(top.relu_()).relu_()
    out = (corner + top).add_(down).relu_()

    def backward(gradient: Tensor) -> None:
        # Each part of `products` is overwritten by its own gradient.
        _relu_backward(gradient, out, into=corner)
        _relu_backward(corner, down, into=down)
        _relu_backward(down, bottom, into=bottom)
        _relu_backward(corner - down, top, into=top)
        by_folded = conv2d_weight(patches, folded.shape, products)
        for name, part in zip(names, torch.autograd.grad(folded, leaves, by_folded), strict=True):
            totals[name].add_(part)

    return out, backward


def _patch_differences(images: Tensor) -> Tensor:
    """Return a, b - a, d - c and c - a for each window of patches (a b / c d): (4 n, taps, H / 2, W / 2)."""
    images = grey_channel_last(images.contiguous())
    taps = F.conv2d(images, *_difference_filters(images.dtype), stride=2, padding=1)
    return torch.cat(taps.movedim(1, -1).chunk(4, dim=3)).movedim(-1, 1)


@cache
def _difference_filters(dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return their kernels and biases. A patch has nine pixels, and a tenth tap of 1 for the layer's bias."""
    taps = torch.eye(10, 9, dtype=dtype).view(10, 1, 3, 3)
    a, b, c, d = (F.pad(taps, (right, 1 - right, low, 1 - low)) for low in (0, 1) for right in (0, 1))
    return torch.cat([a, b - a, d - c, c - a]), torch.eye(40, dtype=dtype)[9]


def _relu_backward(gradient: Tensor, output: Tensor, into: Tensor) -> None:
    torch.ops.aten.threshold_backward.grad_input(gradient, output, 0, grad_input=into)


def _maps(vector: Tensor) -> Tensor:
    return vector[:, None, None]

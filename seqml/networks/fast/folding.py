"""The first layer's batch norm, folded into its kernels.

A filter's output is w . p for each 3x3 patch p of the batch. So its mean is w . mean(p) and its variance
w' cov(p) w, exactly, and the unnormalised output, the largest tensor of the network, is never needed. The
patches' moments do not depend on the weights, and serve every step on the same images.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import wrap_torch_function

from seqml.devices import is_gpu

CPU_VALUES_AT_ONCE, GPU_VALUES_AT_ONCE = 2**17, 2**25


@wrap_torch_function(lambda images: (images,))  # `by_support` steps in here.
def patch_moments(images: Tensor) -> tuple[Tensor, Tensor]:
    """The mean, (..., size), and covariance, (..., size, size), over batches (..., n, channels, H, W)."""
    channels, height, width = images.shape[-3:]
    size = 9 * channels
    count = max(1, (CPU_VALUES_AT_ONCE if images.is_cpu else GPU_VALUES_AT_ONCE) // (size * height * width))
    sums, products = [], []
    for part in images.flatten(0, -4).split(count):
        # In double precision, since the covariance is a difference of nearly equal numbers.
        windows = F.pad(part.double(), (1, 1, 1, 1)).unfold(2, height, 1).unfold(3, width, 1)
        patches = windows.reshape(len(part), size, height * width)
        sums.append(patches.sum(2))
        products.append(patches @ patches.mT)
    mean, second = (
        torch.cat(parts).unflatten(0, images.shape[:-3]).mean(images.dim() - 4) / (height * width)
        for parts in (sums, products)
    )
    return mean.to(images.dtype), (second - mean[..., :, None] * mean[..., None, :]).to(images.dtype)


def output_moments(kernel: Tensor, mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Each filter's mean and variance, for kernels (..., filters, channels, 3, 3) and patches' moments."""
    w = kernel.flatten(-3)
    means = (w * mean[..., None, :]).sum(-1)  # First: this order decides how the kernel's gradient rounds.
    # A GPU may multiply in TF32, whose rounding exceeds the variance of a filter that looks for edges.
    product = (w.double() @ covariance.double()).to(w.dtype) if is_gpu(w.device) else w @ covariance
    return means, (product * w).sum(-1)


def fold(
    kernel: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    """The kernel and bias that give (conv(x, kernel) - mean) / sqrt(variance + epsilon) * scale + shift."""
    gain = scale * (variance + epsilon).rsqrt()
    return kernel * gain[..., None, None, None], shift.addcmul(gain, mean, value=-1)

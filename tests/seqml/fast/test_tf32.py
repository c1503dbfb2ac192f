"""What must stay exact where a GPU multiplies in TF32."""

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from seqml.networks.fast import folding
from tests import tiny


class TF32(TorchDispatchMode):
    """Rounds the factors of single-precision matrix products to ten bits, as a GPU may."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if "mm" in function.__name__ and arguments[0].dtype == torch.float32:
            arguments = [((x.view(torch.int32) + 2**12) & -(2**13)).view(torch.float32) for x in arguments]
        return function(*arguments, **options or {})


def test_the_folded_variance_of_an_edge_filter_survives_tf32(monkeypatch):
    monkeypatch.setattr("seqml.devices.HOSTS", set())
    brightness = torch.linspace(0, 1, 8)[:, None, None, None]
    images = brightness + 0.002 * tiny.random_like(torch.empty(8, 3, 12, 12)).float()
    kernel = tiny.random_like(torch.empty(5, 3, 3, 3), 1).float()
    kernel -= kernel.mean(1, keepdim=True)  # It is blind to brightness, which is most of the covariance.
    moments = folding.patch_moments(images)
    with TF32():
        _, variance = folding.output_moments(kernel, *moments)
    expected = F.conv2d(images.double(), kernel.double(), padding=1).var((0, 2, 3), correction=0)
    torch.testing.assert_close(variance.double(), expected, rtol=0.01, atol=0)

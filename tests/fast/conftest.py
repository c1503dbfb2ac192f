import pytest
import torch

from seqml.trial import torch_settings


@pytest.fixture(autouse=True)
def full_precision(request):
    if request.node.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    with torch_settings(1, tf32=False):
        yield

import pytest
import torch

from seqml.torch_flags import torch_settings


@pytest.fixture(autouse=True)
def fast_at_full_precision(request, monkeypatch):
    if request.node.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    monkeypatch.setenv("SEQML_FAST_GPU", "1")
    with torch_settings(1, tf32=False):
        yield

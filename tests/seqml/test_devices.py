"""The choice of a device, with stand-ins for the cards."""

import pickle

import pytest
import torch

import seqml
from seqml.devices import UnusableGpu, choose_device, gpu_is_full
from tests import cards

pytestmark = pytest.mark.skipif(torch.cuda.device_count() > 0, reason="the stand-ins need CUDA unstarted")


@pytest.mark.parametrize("name", [None, "cuda", "cuda:0"])
@pytest.mark.parametrize(
    ("card", "reason"),
    [(cards.old_driver, cards.OLD_DRIVER), (cards.v100, f"{cards.NO_KERNEL}\n{cards.CAPABILITY}")],
)
def test_an_unusable_card_is_refused_in_torchs_words_with_the_ways_out(monkeypatch, card, reason, name):
    cards.install(card, monkeypatch.setattr)
    with pytest.raises(UnusableGpu, match=r"--device cpu.* a build of torch") as caught:
        choose_device(name)
    assert caught.value.reason == reason
    assert reason in str(pickle.loads(pickle.dumps(caught.value)))
    assert not gpu_is_full(caught.value)


def test_the_cpu_is_chosen_without_asking_about_cards(monkeypatch):
    monkeypatch.delattr(torch.cuda, "device_count")
    monkeypatch.delattr(torch.cuda, "is_available")
    assert choose_device("cpu") == torch.device("cpu")


def test_without_a_card_the_default_is_the_cpu_and_cuda_gets_torchs_reason():
    assert choose_device(None) == torch.device("cpu")
    with pytest.raises(UnusableGpu, match=r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs"):
        choose_device("cuda")
    with pytest.raises(seqml.InputError, match=r"'cuda:1' is not available; this machine has cpu$"):
        choose_device("cuda:1")


@pytest.mark.parametrize(
    ("error", "full"),
    [
        (torch.OutOfMemoryError(cards.FULL), True),
        (torch.OutOfMemoryError("HIP out of memory. Tried to allocate 2.00 GiB"), True),
        (torch.AcceleratorError("CUDA error: out of memory"), True),
        (torch.AcceleratorError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), True),
        (RuntimeError("GET was unable to find an engine to execute this computation"), True),
        (RuntimeError("FIND was unable to find an engine to execute this computation"), True),
        (RuntimeError("Unable to find a valid cuDNN algorithm to run convolution"), True),
        (RuntimeError("Triton Error [CUDA]: out of memory"), True),
        (torch.AcceleratorError("CUDA error: device-side assert triggered"), False),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes"), False),
        (MemoryError(), False),
    ],
)
def test_which_errors_say_that_the_card_is_full(error, full):
    assert gpu_is_full(error) == full

"""Which device a trial gets, and whether torch can compute on it.

Asking about a GPU starts CUDA, which a process that will fork must not do.
"""

import os
import platform
import re
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

from seqml.deferred import torch
from seqml.errors import InputError

ANOTHER_BUILD = "install a build of torch that suits the card and its driver"

_FULL = re.compile(
    r"(CUDA|HIP)\b.* out of memory|_ALLOC(ATION)?_FAILED|busy or unavailable|`(cublas|cusolverDn)Create"
    r"|[Uu]nable to find (an engine|a valid cuDNN algorithm)"
)
"""Besides torch's allocator, CUDA and its libraries each have their own words for a card with no room.

Torch passes over each way to convolve that runs out of memory, and then says only that it has found none.
"""


HOSTS = {"cpu"}
"""Without a member, a CPU takes a GPU's paths, which is how they are tested where there is no GPU."""


def is_gpu(device: "torch.device") -> bool:
    return device.type not in HOSTS


def fast_gpu() -> bool:
    """Whether a GPU runs sequences in one pass, steps as CUDA graphs, and layers as fused kernels."""
    return os.environ.get("SEQML_FAST_GPU") == "1"


@cache
def processor() -> str:
    """Return the processor's model, by which torch picks kernels that round differently."""
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor()


class UnusableGpu(InputError):
    """`reason` is torch's own."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return (
            f"torch cannot use the GPU: {self.reason}\n"
            f'Choose the device "cpu" (--device cpu), or {ANOTHER_BUILD}.'
        )


def choose_device(name: str | None) -> "torch.device":
    """None takes a GPU if there is one. UnusableGpu if it is one on which torch cannot compute."""
    if str(name) == "cpu":
        return torch.device("cpu")
    # Unlike `is_available`, this counts a card whose driver is too old.
    cards = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    if name is None and not cards:
        return torch.device("cpu")
    name = "cuda" if name is None else str(name)
    if name not in ("cuda", *cards):
        raise InputError(f"device: {name!r} is not available; this machine has {', '.join(['cpu', *cards])}")
    check_gpu(name)
    return torch.device(name)


def check_gpu(name: str = "cuda") -> None:
    """UnusableGpu unless a kernel runs. Of a card that it has no kernels for, torch only warns till then."""
    with warnings.catch_warnings(record=True) as cautions:
        warnings.simplefilter("always")
        try:
            torch.ones(1, device=name).item()
        except (AssertionError, RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            said = [str(error).strip().partition("\n")[0], *(str(each.message).strip() for each in cautions)]
            raise UnusableGpu("\n".join(said)) from error
    for caution in cautions:
        warnings.warn(caution.message, stacklevel=2)


def gpu_is_full(error: BaseException) -> bool:
    """Whether the error, or the one that it was raised from, says that the card has no room."""
    return any(
        isinstance(each, RuntimeError) and _FULL.search(str(each)) for each in (error, error.__cause__)
    )

"""Torch's process-wide switches: those that a trial sets, and those that a user's method may flip."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from operator import attrgetter
from typing import Any

import torch

Switch = tuple[Callable[[], Any], Callable[[Any], object]]
"""How to read it, and how to set it."""


def _backends(*paths: str) -> dict[str, Switch]:
    def switch(path: str) -> Switch:
        owner, _, name = path.rpartition(".")
        backend = attrgetter(owner)(torch)
        return partial(getattr, backend, name), partial(setattr, backend, name)

    return {f"backends.{path}": switch(f"backends.{path}") for path in paths}


# A switch that sets others comes before them.
SWITCHES: dict[str, Switch] = {
    "num_threads": (torch.get_num_threads, torch.set_num_threads),
    "default_dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "default_device": (
        torch.get_default_device,
        lambda device: torch.set_default_device(None if device.type == "cpu" else device),
    ),
    "deterministic_algorithms": (
        lambda: (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        lambda mode: torch.use_deterministic_algorithms(mode[0], warn_only=mode[1]),
    ),
    "anomaly_mode": (
        lambda: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
        lambda mode: torch.set_anomaly_enabled(*mode),
    ),
    "float32_matmul_precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    **_backends("mkldnn.enabled", "mkldnn.deterministic"),
    **_backends("cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic", "cudnn.allow_tf32"),
    **_backends("fp32_precision", "cuda.matmul.fp32_precision"),
    **_backends("cudnn.conv.fp32_precision", "cudnn.rnn.fp32_precision"),
    **_backends("mkldnn.matmul.fp32_precision", "mkldnn.conv.fp32_precision"),
}


def positions() -> dict[str, Any]:
    return {name: _position(name) for name in SWITCHES}


def _position(name: str) -> Any:
    """None for an older switch of precision while the newer ones contradict it, as torch will not say."""
    with suppress(RuntimeError):
        return SWITCHES[name][0]()
    return None


@contextmanager
def kept() -> Iterator[None]:
    """Afterwards, every switch is as it was before."""
    before = positions()
    try:
        yield
    finally:
        move_to(before)


def move_to(positions: dict[str, Any]) -> None:
    for name, position in positions.items():
        if position is not None and position != _position(name):
            SWITCHES[name][1](position)


@contextmanager
def torch_settings(threads: int, tf32: bool) -> Iterator[None]:
    """Set the switches that a trial's numbers depend on, and put all back afterwards."""
    with kept(), torch.enable_grad():
        torch.set_num_threads(threads)
        with gpu_settings(tf32):
            yield


@contextmanager
def gpu_settings(tf32: bool) -> Iterator[None]:
    """Keep to torch's prebuilt kernels, and allow or forbid TF32.

    `cudnn.flags()` raises unless the older switches are used for TF32.
    """
    with kept(), _prebuilt_kernels():
        torch.backends.fp32_precision = "none"  # type: ignore[attr-defined]
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
        yield


def _prebuilt_kernels() -> AbstractContextManager[None]:
    """Torch 2.13 hands a `bmm` of inner size 1 to Triton, which fails where there is no C compiler."""
    native = getattr(torch.backends, "python_native", None)
    return native.triton.disabled() if native else nullcontext()

"""How fast a trial trains on a device."""

import time

import torch

from seqml.networks.fast.cuda_graph import EAGER_STEPS
from seqml.networks.fast.heap import keeping_freed_memory
from seqml.networks.fast.layers import gpu_kernels
from seqml.protocols.staged import Datasets, ProtocolConfig
from seqml.runtime.run import Run
from seqml.runtime.trial import start
from seqml.torch_flags import torch_settings


def has_fused_kernels(device: str) -> bool:
    return bool(gpu_kernels(torch.device(device)))


def seconds_per_step(config: ProtocolConfig, datasets: Datasets, device: str, duration: float) -> float:
    """Time the steps that fill `duration`, once a CUDA graph is recorded. The first stage must outlast it."""
    with torch_settings(1, tf32=False), keeping_freed_memory():
        work = Run(start(config, 0, datasets, device)).work()
        for _ in range(EAGER_STEPS + 1):
            next(work)
        _wait_for(device)
        began, steps = time.perf_counter(), 0
        while time.perf_counter() - began < duration:
            next(work)
            steps += 1
        _wait_for(device)
    return (time.perf_counter() - began) / steps


def _wait_for(device: str) -> None:
    if torch.device(device).type == "cuda":
        torch.cuda.synchronize(device)

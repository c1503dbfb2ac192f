"""What runs in the process that a worker forks for trials. It never calls Ray."""

import faulthandler
import fcntl
import importlib
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from seqml.data.dataset import Dataset
from seqml.devices import UnusableGpu, gpu_is_full
from seqml.runtime.curve_points import scalars
from seqml.runtime.result import Checkpoint
from tune.execution.blame import one_line
from tune.execution.ray.capture import Capture
from tune.execution.ray.channel import JobMessage
from tune.execution.ray.stack import Stack

PRELOADED = (
    "seqml.runtime.trial",
    "seqml.runtime.pilot",
    "seqml.networks.trunk_heads",
    "numpy.ctypeslib",
    "numpy.ma",
    "torch.utils._device",
)

FATAL_SIGNALS = (signal.SIGTERM, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)


@dataclass(frozen=True)
class Sealed:
    """A pickle that passes through the worker unopened, and reaches the driver as the object itself."""

    content: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self.content,)


def preload() -> None:
    """Do once, before any fork, what every trial would repeat.

    Nothing here may compute with torch or ask for a GPU: neither OpenMP's threads nor CUDA survive a fork.
    """
    from seqml.plugins.registry import BUILT_IN, options_class
    from seqml.protocols.resolving import resolve
    from seqml.runtime.provenance import provenance

    for module in PRELOADED:
        importlib.import_module(module)
    for kind, names in BUILT_IN.items():
        for name in names:
            options_class(kind, name)
    config = resolve({})
    provenance(config, {name: Dataset(name, "", {}) for name in config.datasets}, "cpu", 1)  # for its caches


def main(
    datasets: Mapping[int, Dataset],
    pipe: Connection,
    stack: Stack,
    capture: Capture,
    pausing: Callable[[], bool],
) -> None:
    """Runs the jobs that come down the pipe, until the worker ends it."""
    _end_with_parent()
    faulthandler.disable()  # or enabling it again would not put its handlers back
    for number in FATAL_SIGNALS:
        signal.signal(number, signal.SIG_DFL)  # Ray's handlers need threads that a fork does not copy
    stack.offer()
    capture.redirect()
    _seed_afresh()
    while True:
        message = pipe.recv()
        with warnings.catch_warnings():  # forgets which have been shown
            _run(
                message, {name: datasets[number] for name, number in message.datasets.items()}, pipe, pausing
            )


def _run(
    message: JobMessage, datasets: Mapping[str, Dataset], pipe: Connection, pausing: Callable[[], bool]
) -> None:
    """Sends (kind, value) down the pipe. The last kind is "finished", "paused" or one of `_failure`'s."""
    from seqml.runtime import pilot, trial
    from seqml.runtime.checkpoints import Checkpoints

    def send(kind: str, value: object) -> None:
        pipe.send((kind, value))

    def send_pickled(kind: str, value: object) -> None:
        send(kind, pickle.dumps(value))

    def save(checkpoint: Checkpoint) -> None:
        send_pickled("saved", checkpoint)
        if pausing():
            send("paused", None)
            os._exit(0)

    try:
        config, seed, is_pilot = pickle.loads(message.call)
        result = (pilot.run_pilot if is_pilot else trial.run_trial)(
            config,
            seed,
            datasets,
            device=message.allocation.device,
            threads=message.allocation.threads,
            progress=lambda fraction: send("progressed", float(fraction)),
            checkpoints=Checkpoints(
                message.checkpoint_seconds,
                save,
                partial(send, "warned"),
                message.checkpoint,
                urgent=pausing,
                stages=message.stages,
                share=partial(send_pickled, "staged"),
            ),
            logged=lambda points: send("logged", list(map(scalars, points))),
        )
        send_pickled("finished", result)
    except BaseException as error:
        send(*_failure(error, message.allocation.gpus))


def _failure(error: BaseException, gpus: float) -> tuple[str, tuple[str, ...]]:
    """A card that is full beside other trials, or of no use to any, is not this trial's fault."""
    if 0 < gpus < 1 and gpu_is_full(error):
        return "crowded", ()
    if gpus and isinstance(error, UnusableGpu):
        card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        return "unusable", (f"GPU {card} of {socket.gethostname()}", error.reason)
    return "failed", (one_line(error), "".join(traceback.format_exception(error)))


def _end_with_parent() -> None:
    """Lead a process group, which the kernel kills when the worker's end of a pipe closes.

    A watching thread would not do, since a trial can hang while it holds the interpreter's lock.
    """
    os.setpgid(0, 0)
    parent = multiprocessing.parent_process()
    if parent and sys.platform == "linux":
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
        if not parent.is_alive():
            os._exit(1)


def _seed_afresh() -> None:
    """As in a new process. Otherwise all trials of a worker would draw alike from the global generators."""
    import numpy as np
    import torch

    np.random.seed()
    torch.default_generator.seed()

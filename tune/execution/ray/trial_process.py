"""The process in which one trial runs. It never calls Ray."""

import faulthandler
import fcntl
import importlib
import multiprocessing
import os
import signal
import socket
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from seqml.data.dataset import Dataset
from seqml.devices import UnusableGpu, gpu_is_full
from seqml.runtime.curve_points import scalars
from seqml.runtime.result import Checkpoint, Result
from tune.execution.blame import one_line
from tune.execution.ray import capture, stack
from tune.execution.ray.channel import Channel, Parcel
from tune.execution.ray.resources import Allocation

PRELOADED = (
    "seqml.runtime.trial",
    "seqml.runtime.pilot",
    "seqml.networks.trunk_heads",
    "seqml.networks.support_statistics",
    "seqml.protocols.domains.hidden_boundaries",
    "numpy.ctypeslib",
    "numpy.ma",
    "torch.utils._device",
)

FATAL_SIGNALS = (signal.SIGTERM, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV)


@dataclass(frozen=True)
class Assignment:
    """The terms on which a job runs."""

    share: Allocation
    checkpoint_seconds: float
    time_limit: float | None
    stall_seconds: float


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
    assignment: Assignment,
    inputs: Mapping[str, Any],
    folder: Path,
    end: socket.socket,
    dumps: Connection,
    output: Connection,
) -> None:
    """Run the job that comes down the socket, and send its events back, the last being how it ended."""
    _end_with_parent()
    faulthandler.disable()  # or enabling it again would not put its handlers back
    for number in FATAL_SIGNALS:
        signal.signal(number, signal.SIG_DFL)  # Ray's handlers need threads that a fork does not copy
    stack.register(dumps)
    capture.redirect(output)
    channel = Channel(end)
    try:
        channel.send(("finished", Parcel.of(_run(assignment, inputs, folder, channel))))
    except BaseException as error:
        channel.send(_failure(error, assignment.share.gpus))
    os._exit(0)


def _run(assignment: Assignment, inputs: Mapping[str, Any], folder: Path, channel: Channel) -> Result:
    """`inputs` has the job's data sets by name, and its files by digest. `folder` is for those files."""
    from seqml.runtime import pilot, trial
    from seqml.runtime.checkpoints import Checkpoints

    def is_pausing() -> bool:
        return bool(wait([channel.fileno()], 0))

    def save(checkpoint: Checkpoint) -> None:
        channel.send(("saved", Parcel.of(checkpoint)))
        if is_pausing():
            channel.send(("paused",))
            os._exit(0)

    _seed_afresh()
    parcel, sent = channel.receive()
    inputs = {**inputs, **sent}
    job, last, stages = parcel.open(bytes)
    del parcel
    if job.config.plugins.assets:
        folder.mkdir(0o700)
    for asset in job.config.plugins.assets.values():
        asset.arrive(folder / asset.digest, inputs[asset.digest].open())
    return (pilot.run_pilot if job.pilot else trial.run_trial)(
        job.config,
        job.seed,
        {name: inputs[name] for name in job.config.datasets},
        device=assignment.share.device,
        threads=assignment.share.threads,
        progress=lambda fraction: channel.send(("progressed", float(fraction))),
        checkpoints=Checkpoints(
            assignment.checkpoint_seconds,
            save,
            lambda reason: channel.send(("warned", reason)),
            last,
            urgent=is_pausing,
            stages=stages,
            share=lambda stage: channel.send(("staged", Parcel.of(stage))),
        ),
        logged=lambda points: channel.send(("logged", list(map(scalars, points)))),
    )


def _failure(error: BaseException, gpus: float) -> tuple[str, ...]:
    """Return the event for this error. A card that is crowded or unusable is not the trial's fault."""
    if 0 < gpus < 1 and gpu_is_full(error):
        return ("crowded",)
    if gpus and isinstance(error, UnusableGpu):
        card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        return "unusable", f"GPU {card} of {socket.gethostname()}", error.reason
    return "failed", one_line(error), "".join(traceback.format_exception(error))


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

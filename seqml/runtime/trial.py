"""Runs one trial from start to finish, in this process."""

import gc
import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import safetensors.torch
import torch

from seqml.devices import choose_device, is_gpu
from seqml.errors import Diverged
from seqml.networks.fast.heap import keeping_freed_memory
from seqml.protocols.staged import Datasets, ProtocolConfig, StagedProtocol, Trial
from seqml.runtime.checkpoints import Checkpoints, Saver, restore_run
from seqml.runtime.curve_points import Point, points
from seqml.runtime.identity import trial_id
from seqml.runtime.isolation import fresh_import, seeded
from seqml.runtime.loaded import checking_loaded, weights_restored
from seqml.runtime.provenance import provenance, resumed
from seqml.runtime.result import Result
from seqml.runtime.run import Run, Unloadable, Validated
from seqml.torch_flags import torch_settings


def run_trial(
    config: ProtocolConfig,
    seed: int,
    datasets: Datasets,
    *,
    device: str | None = "cpu",
    threads: int = 1,
    progress: Callable[[float], None] | None = None,
    checkpoints: Checkpoints | None = None,
    logged: Callable[[list[Point]], None] | None = None,
    validated: Validated | None = None,
) -> Result:
    """Divergence is a result; any other error is raised. `device=None` takes a GPU if there is one.

    `progress` gets the share of the work done after each step, and again, unchanged, during long work.
    `logged` gets the new points of the training curves, at first with those that a checkpoint brought.
    `validated` gets the validation figures so far, after each stage but the last that has any.
    """
    place = choose_device(device)
    while True:
        try:
            return _attempt(config, seed, datasets, place, threads, progress, logged, validated, checkpoints)
        except Unloadable as error:
            assert checkpoints
            checkpoints = checkpoints.without_cause_of(error)
        finally:
            if is_gpu(place):
                gc.collect()  # The protocol's reference cycles would keep the card's memory.


def _attempt(
    config: ProtocolConfig,
    seed: int,
    datasets: Datasets,
    place: torch.device,
    threads: int,
    progress: Callable[[float], None] | None,
    logged: Callable[[list[Point]], None] | None,
    validated: Validated | None,
    checkpoints: Checkpoints | None,
) -> Result:
    began = time.perf_counter()
    result = partial(Result, trial_id(config, seed, datasets), config=config.nested(), seed=seed)
    device_name = torch.cuda.get_device_name(place) if place.type == "cuda" else place.type
    here = provenance(config, datasets, device_name, threads)
    fraction, points_logged = 0.0, 0
    last = checkpoints.last if checkpoints else None
    if last:
        began, fraction = began - last.seconds, last.fraction

    def alive() -> None:
        if progress:
            progress(fraction)

    with (
        fresh_import(config.code) if config.code else nullcontext(),
        seeded(config, seed, place) as config,
        torch_settings(threads, tf32=getattr(config, "precision", "fp32") != "fp32"),
        keeping_freed_memory(),
    ):
        protocol = start(checking_loaded(config), seed, datasets, place, alive=alive)
        here["fast_cpu"] = protocol.fast_cpu()
        origin = resumed(here, last.provenance, last.fraction) if last else here
        run = restore_run(protocol, here, checkpoints) if checkpoints else Run(protocol)
        saver = Saver(run, checkpoints, origin, began) if checkpoints else None
        try:
            for stage_ended in run.work(validated):
                if logged and len(run.log) > points_logged:
                    logged(list(points(run.log.curves, points_logged)))
                    points_logged = len(run.log)
                if saver and not run.finished:
                    saver.save_if_due(stage_ended)
                fraction = run.fraction
                alive()
            outcome = _outcome(protocol)
        except Diverged as error:
            outcome = {"status": "diverged", "error": str(error)}
    origin = origin | run.memo.provenance()
    if frozen := outcome.get("frozen_weights"):
        origin["frozen"] = hashlib.sha256(frozen).hexdigest()[:16]
    return result(**outcome, curves=run.log.curves, provenance=origin, seconds=time.perf_counter() - began)


def _outcome(protocol: StagedProtocol) -> dict[str, Any]:
    """Return the fields of a `Result` that only a finished protocol gives."""
    return {
        "status": "done",
        "scores": protocol.scores(),
        "metrics": protocol.metrics(),
        "frozen_weights": _to_file(frozen) if (frozen := protocol.frozen_weights()) else None,
        "weights": _to_file(protocol.weights()),
    }


def _to_file(tensors: dict[str, torch.Tensor]) -> bytes:
    return safetensors.torch.save(
        {name: x.detach().cpu().clone(memory_format=torch.contiguous_format) for name, x in tensors.items()}
    )


@contextmanager
def apart(config: ProtocolConfig, seed: int, device: torch.device) -> Iterator[ProtocolConfig]:
    """Give a config for trying a part of a trial, which needs no import of its own."""
    with seeded(config, seed, device) as config, weights_restored(config) as config:
        yield config


def start(
    config: ProtocolConfig,
    seed: int,
    datasets: Datasets,
    device: torch.device | str = "cpu",
    dtype: torch.dtype = torch.float32,
    alive: Callable[[], None] = lambda: None,
) -> StagedProtocol:
    """Return the trial's protocol, set up."""
    protocol = config.protocol_class()(Trial(config, seed, datasets, torch.device(device), dtype, alive))
    protocol.setup()
    return protocol

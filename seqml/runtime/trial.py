"""Runs one trial from start to finish, in this process."""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import safetensors.torch
import torch

from seqml import global_rng, torch_flags
from seqml.devices import choose_device
from seqml.errors import Diverged, Unsavable
from seqml.networks.fast.heap import keep_freed_memory
from seqml.plugins.assets import read_only
from seqml.plugins.guard import guarded
from seqml.plugins.registry import definition, options_class
from seqml.plugins.user_code import UserCode
from seqml.protocols.staged import Datasets, ProtocolConfig, StagedProtocol, Trial
from seqml.runtime.curve_points import Point, points
from seqml.runtime.identity import trial_id
from seqml.runtime.loaded import checking_loaded, weights_restored
from seqml.runtime.memo import Chain, Memo
from seqml.runtime.packing import Packer
from seqml.runtime.provenance import provenance, resumed
from seqml.runtime.result import Checkpoint, Result
from seqml.runtime.run import Run, Unloadable
from seqml.runtime.stages import SavedStage, StoredStages, places, setup_of
from seqml.torch_flags import torch_settings


@dataclass(frozen=True)
class Checkpoints:
    """A trial goes on from `last`, and calls `save` every `seconds` and after each stage's evaluations."""

    seconds: float
    save: Callable[[Checkpoint], None]
    warn: Callable[[str], None]
    """Told why the trial's state cannot be saved, or `last` cannot be loaded. The trial goes on."""
    last: Checkpoint | None = None
    urgent: Callable[[], bool] = lambda: False
    """Asked after each step: whether to save now."""
    stages: StoredStages = field(default_factory=StoredStages)
    share: Callable[[SavedStage], None] = lambda _: None
    """Given each stage that is wanted, and then its scores."""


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
) -> Result:
    """Divergence is a result; any other error is raised. `device=None` takes a GPU if there is one.

    `progress` gets the share of the work done after each step, and again, unchanged, during long work.
    `logged` gets the new points of the training curves, at first with those that a checkpoint brought.
    """
    while True:
        try:
            return _attempt(config, seed, datasets, device, threads, progress, logged, checkpoints)
        except Unloadable as error:
            assert checkpoints
            if error.stored is checkpoints.last:
                checkpoints.warn(f"Its checkpoint cannot be loaded, so it starts afresh: {error}")
                checkpoints = replace(checkpoints, last=None)
            else:
                checkpoints = replace(checkpoints, stages=replace(checkpoints.stages, saved=()))


def _attempt(
    config: ProtocolConfig,
    seed: int,
    datasets: Datasets,
    device: str | None,
    threads: int,
    progress: Callable[[float], None] | None,
    logged: Callable[[list[Point]], None] | None,
    checkpoints: Checkpoints | None,
) -> Result:
    began, place = time.perf_counter(), choose_device(device)
    name = torch.cuda.get_device_name(place) if place.type == "cuda" else place.type
    origin = here = provenance(config, datasets, name, threads)
    if last := checkpoints.last if checkpoints else None:
        began -= last.seconds
        origin = resumed(here, last.provenance, last.fraction)
    result = partial(Result, trial_id(config, seed, datasets), config=config.nested(), seed=seed)
    fraction = last.fraction if last else 0.0

    def alive() -> None:
        if progress:
            progress(fraction)

    with (
        _own_import(config.code) if config.code else nullcontext(),
        _seeded(config, seed, place) as config,
        torch_settings(threads, tf32=getattr(config, "precision", "fp32") != "fp32"),
    ):
        protocol = start(checking_loaded(config), seed, datasets, place, alive=alive)
        run = _prepare(protocol, here, checkpoints)
        save_if_due, told = _saver(run, checkpoints, origin, began), 0
        try:
            for stage_ended in run.work():
                if logged and len(run.log) > told:
                    logged(list(points(run.log.curves, told)))
                    told = len(run.log)
                fraction = run.fraction
                if not run.finished:
                    save_if_due(stage_ended)
                alive()
            ending = _ending(protocol)
        except Diverged as error:
            ending = {"status": "diverged", "error": str(error)}
    origin = origin | run.memo.provenance()
    if frozen := ending.get("frozen_weights"):
        origin["frozen"] = hashlib.sha256(frozen).hexdigest()[:16]
    return result(**ending, curves=run.log.curves, provenance=origin, seconds=time.perf_counter() - began)


def _prepare(protocol: StagedProtocol, origin: Mapping[str, Any], checkpoints: Checkpoints | None) -> Run:
    """Return the protocol's run, at its last checkpoint if it has one."""
    if not checkpoints:
        return Run(protocol)
    trial = protocol.trial
    own = places(trial.config, trial.seed, trial.datasets)
    saved = [stage for stage in checkpoints.stages.saved if stage.suits(origin)]
    memo = Memo(own, Chain(setup_of(origin)), saved, checkpoints.stages.wanted, checkpoints.share)
    run = Run(protocol, memo, Packer(protocol))
    if checkpoints.last:
        run.resume(checkpoints.last)
    if not _has_planned_versions(trial.config, origin, checkpoints.last):
        run.memo.leave()
    return run


def _saver(
    run: Run, checkpoints: Checkpoints | None, origin: dict[str, Any], began: float
) -> Callable[[bool], None]:
    saved_at, warned = time.perf_counter(), False

    def save_if_due(stage_ended: bool) -> None:
        nonlocal saved_at, warned
        now = time.perf_counter()
        if not checkpoints or not (
            stage_ended or now - saved_at >= checkpoints.seconds or checkpoints.urgent()
        ):
            return
        try:
            state = run.checkpoint().to_bytes()
        except Unsavable as error:
            if not warned:
                checkpoints.warn(str(error))
            warned = True
        else:
            checkpoints.save(Checkpoint(state, run.fraction, now - began, origin))
        saved_at = time.perf_counter()

    return save_if_due


def _ending(protocol: StagedProtocol) -> dict[str, Any]:
    def file_of(tensors: dict[str, torch.Tensor]) -> bytes:
        own = {
            name: x.detach().cpu().clone(memory_format=torch.contiguous_format) for name, x in tensors.items()
        }
        return safetensors.torch.save(own)

    figures = {"status": "done", "scores": protocol.scores(), "metrics": protocol.metrics()}
    frozen = protocol.frozen_weights()
    return figures | {
        "weights": file_of(protocol.weights()),
        "frozen_weights": file_of(frozen) if frozen else None,
    }


def _has_planned_versions(config: ProtocolConfig, origin: Mapping[str, Any], last: Checkpoint | None) -> bool:
    """Whether the whole trial has the libraries that its stages are named after. If not, it shares none."""
    planned = config.code.libraries if config.code else ()
    versions = origin["versions"]
    if last and last.provenance.get("versions") != versions:
        return False
    return all(versions.get(name) == version for name, version in planned)


@contextmanager
def _own_import(code: UserCode) -> Iterator[None]:
    """Give a trial an import that nothing else has used, or will. The plan's rehearsals share one."""

    def forget() -> None:
        code.forget()
        definition.cache_clear()
        options_class.cache_clear()

    if code.importer.used:
        forget()
    try:
        yield
    finally:
        forget()


@contextmanager
def apart(config: ProtocolConfig, seed: int, device: torch.device) -> Iterator[ProtocolConfig]:
    """Give a config for trying a part of a trial, which needs no import of its own."""
    with _seeded(config, seed, device) as own, weights_restored(own) as own:
        yield own


@contextmanager
def _seeded(config: ProtocolConfig, seed: int, device: torch.device) -> Iterator[ProtocolConfig]:
    """Makes a user's code importable, and gives it and any module seeded global generators.

    Yields the config that suits that import.
    """
    if not config.draws_globally:
        yield config
        return
    assets = config.plugins.assets.values()
    if config.code:
        config.code.importer.used = True
    with (
        torch_flags.kept(),
        global_rng.kept(device),
        guarded(config.code, [asset.path for asset in assets]) if config.code else nullcontext(),
        read_only(assets if config.code else ()),
    ):
        config = config.rebuilt()
        global_rng.seed_all(seed, device)  # After the import, which may have come before the trial.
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
    keep_freed_memory()
    protocol = config.protocol_class()(Trial(config, seed, datasets, torch.device(device), dtype, alive))
    protocol.setup()
    return protocol

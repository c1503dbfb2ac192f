"""Runs one trial from start to finish, in this process."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import safetensors.torch
import torch

from seqml import global_rng, torch_flags
from seqml.checkpoints.packer import Packer
from seqml.checkpoints.saver import Checkpoints, Saver
from seqml.checkpoints.sharing import Sharing, UnusableStage, setup_of
from seqml.data.dataset import Dataset
from seqml.devices import choose_device
from seqml.networks.fast.heap import keep_freed_memory
from seqml.oldconfig import Config, TasksConfig
from seqml.plugins.assets import read_only
from seqml.plugins.guard import guarded
from seqml.plugins.registry import definition, options_class
from seqml.plugins.user_code import UserCode
from seqml.protocols import metrics
from seqml.protocols.domains import DomainsRun
from seqml.protocols.run import Diverged, Run
from seqml.protocols.tasks import TasksRun
from seqml.rng import Streams
from seqml.runtime.curve_points import Point, points
from seqml.runtime.identity import trial_id
from seqml.runtime.loaded import checking_loaded, weights_restored
from seqml.runtime.provenance import provenance, resumed
from seqml.runtime.result import Checkpoint, Result
from seqml.runtime.stages import Offer, stages
from seqml.torch_flags import torch_settings


def run_trial(
    config: Config,
    seed: int,
    datasets: Mapping[str, Dataset],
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
    attempt = partial(_attempt, config, seed, datasets, device, threads, progress, logged)
    with suppress(UnusableStage):
        return attempt(checkpoints)
    return attempt(checkpoints and replace(checkpoints, offer=Offer()))


def _attempt(
    config: Config,
    seed: int,
    datasets: Mapping[str, Dataset],
    device: str | None,
    threads: int,
    progress: Callable[[float], None] | None,
    logged: Callable[[list[Point]], None] | None,
    checkpoints: Checkpoints | None,
) -> Result:
    began, place = time.perf_counter(), choose_device(device)
    name = torch.cuda.get_device_name(place) if place.type == "cuda" else place.type
    origin = provenance(config, datasets, name, threads)
    if checkpoints and not _has_planned_versions(config, origin, checkpoints.last):
        checkpoints = replace(checkpoints, offer=Offer())
    if last := checkpoints.last if checkpoints else None:
        began -= last.seconds
        origin = resumed(origin, last.provenance, last.fraction)
    result = partial(
        Result,
        trial_id=trial_id(config, seed, datasets),
        config=config.nested(),
        seed=seed,
    )
    fraction = last.fraction if last else 0.0

    def alive() -> None:
        if progress:
            progress(fraction)

    with (
        _own_import(config.code) if config.code else nullcontext(),
        _seeded(config, seed, place) as config,
        torch_settings(threads, tf32=config.precision != "fp32"),
    ):
        run = start(checking_loaded(config), seed, datasets, place, alive=alive)
        saver, sharing = None, None
        if checkpoints:
            packer, own = Packer(run, place), stages(config, seed, datasets)
            sharing = Sharing(run, packer, own, setup_of(origin), checkpoints.offer, checkpoints.share)
            saver = Saver(run, packer, sharing, checkpoints, began, origin)
        told = 0
        try:
            while not run.finished:
                (sharing or run).advance()
                if logged and (length := len(run.log.curves.get("step", ()))) > told:
                    logged(list(points(run.log.curves, told)))
                    told = length
                if saver:
                    saver.save_if_due()
                fraction = run.fraction
                alive()
        except Diverged as error:
            return result(
                status="diverged",
                error=str(error),
                provenance=_with_stages(origin, sharing),
                curves=run.log.curves,
                seconds=time.perf_counter() - began,
            )
        scores, figures = run.scores(), run.figures()
        weights = {
            name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for name, tensor in run.weights().items()
        }
    return result(
        status="done",
        provenance=_with_stages(origin, sharing),
        metrics=_metrics(config, scores) | figures,
        scores=scores,
        curves=run.log.curves,
        weights=safetensors.torch.save(weights),
        seconds=time.perf_counter() - began,
    )


def _has_planned_versions(config: Config, origin: Mapping[str, Any], last: Checkpoint | None) -> bool:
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
def apart(config: Config, seed: int, device: torch.device) -> Iterator[Config]:
    """Give a config for trying a part of a trial, which needs no import of its own."""
    with _seeded(config, seed, device) as own, weights_restored(own) as own:
        yield own


@contextmanager
def _seeded(config: Config, seed: int, device: torch.device) -> Iterator[Config]:
    """Makes a user's code importable, and gives it and any module seeded global generators.

    Yields the config that suits that import.
    """
    if not config.draws_globally:
        yield config
        return
    assets = config.supplied.assets.values()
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
    config: Config,
    seed: int,
    datasets: Mapping[str, Dataset],
    device: torch.device | str = "cpu",
    dtype: torch.dtype = torch.float32,
    alive: Callable[[], None] = lambda: None,
) -> Run:
    """`alive` is called often within work that one `advance` may take long over."""
    keep_freed_memory()
    streams = Streams(seed, torch.device(device), dtype)
    if isinstance(config, TasksConfig):
        return TasksRun(config, datasets, streams, alive)
    return DomainsRun(config, datasets, streams, alive)


def _with_stages(origin: dict[str, Any], sharing: Sharing | None) -> dict[str, Any]:
    return (
        origin | {"stages": sharing.names, "reused": sharing.reused} if sharing and sharing.names else origin
    )


def _metrics(config: Config, scores: Mapping[str, Any]) -> dict[str, float | None]:
    ways = config.ways if isinstance(config, TasksConfig) else None
    figures = metrics.summarise(scores["matrix"], ways)
    validation = (
        metrics.summarise(scores["val_matrix"], ways) if "val_matrix" in scores else dict.fromkeys(figures)
    )
    figures |= {f"val_{name}": value for name, value in validation.items()}
    return figures | metrics.further(scores, getattr(config, "domains", ()))

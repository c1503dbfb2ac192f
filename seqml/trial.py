"""Runs one trial from start to finish, in this process."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import safetensors.torch
import torch

from seqml import metrics
from seqml.config import Config, DomainsConfig, TasksConfig
from seqml.data.dataset import Dataset
from seqml.errors import InputError
from seqml.identity import trial_id
from seqml.protocols.domains import DomainsRun
from seqml.protocols.run import Diverged, Run
from seqml.protocols.tasks import TasksRun
from seqml.provenance import provenance
from seqml.result import Result
from seqml.streams import Streams


def run_trial(
    config: Config,
    seed: int,
    datasets: Mapping[str, Dataset],
    *,
    device: str | None = "cpu",
    threads: int = 1,
    progress: Callable[[float], None] | None = None,
) -> Result:
    """Divergence is a result; any other error is raised. `device=None` takes a GPU if there is one."""
    began, place = time.perf_counter(), choose_device(device)
    name = torch.cuda.get_device_name(place) if place.type == "cuda" else place.type
    result = partial(
        Result,
        trial_id=trial_id(config, seed, datasets),
        config=config.nested(),
        seed=seed,
        provenance=provenance(config, datasets, name, threads),
    )
    code = config.code if isinstance(config, DomainsConfig) else None
    with (
        torch_settings(threads, tf32=config.precision != "fp32"),
        code.importable() if code else nullcontext(),
    ):
        run = start(config, seed, datasets, place)
        try:
            while not run.finished:
                run.advance()
                if progress:
                    progress(run.fraction)
        except Diverged as error:
            return result(
                status="diverged",
                error=str(error),
                curves=run.log.curves,
                seconds=time.perf_counter() - began,
            )
        scores = run.scores()
        weights = {name: tensor.detach().cpu().clone() for name, tensor in run.weights().items()}
    return result(
        status="done",
        metrics=_metrics(config, scores),
        scores=scores,
        curves=run.log.curves,
        weights=safetensors.torch.save(weights),
        seconds=time.perf_counter() - began,
    )


def start(
    config: Config,
    seed: int,
    datasets: Mapping[str, Dataset],
    device: torch.device | str = "cpu",
    dtype: torch.dtype = torch.float32,
) -> Run:
    streams = Streams(seed, torch.device(device), dtype)
    if isinstance(config, TasksConfig):
        return TasksRun(config, datasets, streams)
    return DomainsRun(config, datasets, streams)


def choose_device(name: str | None) -> torch.device:
    available = ["cpu"]
    if torch.cuda.is_available():
        available += ["cuda", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]
    if name is None:
        name = "cuda" if "cuda" in available else "cpu"
    if str(name) not in available:
        raise InputError(f"device: {name!r} is not available; this machine has {', '.join(available)}")
    return torch.device(name)


@contextmanager
def torch_settings(threads: int, tf32: bool) -> Iterator[None]:
    """Set the process-wide switches that a trial's numbers depend on, and put them back afterwards."""
    switches = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)  # type: ignore[attr-defined]
    threads_before, before = torch.get_num_threads(), [switch.fp32_precision for switch in switches]
    torch.set_num_threads(threads)
    for switch in switches:
        switch.fp32_precision = "tf32" if tf32 else "ieee"
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads_before)
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision


def _metrics(config: Config, scores: Mapping[str, Any]) -> dict[str, float | None]:
    ways = config.ways if isinstance(config, TasksConfig) else None
    validation = metrics.summarise(scores["val_matrix"], ways)
    return metrics.summarise(scores["matrix"], ways) | {
        f"val_{name}": value for name, value in validation.items()
    }

"""Runs one trial from start to finish, in this process."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import safetensors.torch
import torch

from seqml import checkpoint, metrics
from seqml.config import Config, DomainsConfig, TasksConfig
from seqml.data.dataset import Dataset
from seqml.errors import InputError
from seqml.fast.heap import keep_freed_memory
from seqml.identity import trial_id
from seqml.protocols.domains import DomainsRun
from seqml.protocols.run import Diverged, Run
from seqml.protocols.tasks import TasksRun
from seqml.provenance import provenance, resumed
from seqml.result import Checkpoint, Result
from seqml.streams import Streams


@dataclass(frozen=True)
class Checkpoints:
    """A trial goes on from `last`, and calls `save` every `seconds` and at the end of each domain."""

    seconds: float
    save: Callable[[Checkpoint], None]
    warn: Callable[[str], None]
    """Told, once, why the trial's state cannot be saved. The trial goes on."""
    last: Checkpoint | None = None


def run_trial(
    config: Config,
    seed: int,
    datasets: Mapping[str, Dataset],
    *,
    device: str | None = "cpu",
    threads: int = 1,
    progress: Callable[[float], None] | None = None,
    checkpoints: Checkpoints | None = None,
) -> Result:
    """Divergence is a result; any other error is raised. `device=None` takes a GPU if there is one.

    `progress` gets the share of the work done after each step, and again, unchanged, during long work.
    """
    began, place = time.perf_counter(), choose_device(device)
    name = torch.cuda.get_device_name(place) if place.type == "cuda" else place.type
    origin = provenance(config, datasets, name, threads)
    if last := checkpoints.last if checkpoints else None:
        began -= last.seconds
        origin = resumed(origin, last.provenance, last.fraction)
    result = partial(
        Result,
        trial_id=trial_id(config, seed, datasets),
        config=config.nested(),
        seed=seed,
        provenance=origin,
    )
    fraction = last.fraction if last else 0.0

    def alive() -> None:
        if progress:
            progress(fraction)

    code = config.code if isinstance(config, DomainsConfig) else None
    with (
        torch_settings(threads, tf32=config.precision != "fp32"),
        code.importable() if code else nullcontext(),
    ):
        run = start(config, seed, datasets, place, alive=alive)
        if last:
            run.load(checkpoint.loads(last.state, place))
        saver = _Saver(run, checkpoints, began, origin) if checkpoints else None
        try:
            while not run.finished:
                run.advance()
                if saver:
                    saver.save_if_due()
                fraction = run.fraction
                alive()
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


class _Saver:
    def __init__(self, run: Run, checkpoints: Checkpoints, began: float, origin: dict[str, Any]) -> None:
        self._run, self._checkpoints, self._began, self._origin = run, checkpoints, began, origin
        self._saved_at, self._saved_stage = time.perf_counter(), self._stage()
        self._warned = False

    def save_if_due(self) -> None:
        run, now = self._run, time.perf_counter()
        due = now - self._saved_at >= self._checkpoints.seconds or self._stage() != self._saved_stage
        if not due or run.finished:
            return
        try:
            state = checkpoint.dumps(run.state(), unshared=bool(self._origin["method_source"]))
        except checkpoint.Unsavable as error:
            if not self._warned:
                self._warned = True
                self._checkpoints.warn(str(error))
        else:
            self._checkpoints.save(Checkpoint(state, run.fraction, now - self._began, self._origin))
        self._saved_at, self._saved_stage = time.perf_counter(), self._stage()

    def _stage(self) -> int:
        return self._run.stages_done if isinstance(self._run, DomainsRun) else 0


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

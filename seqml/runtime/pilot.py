"""A pilot: a trial that times a few steps of each stage and a few evaluations, and skips the rest."""

import json
import math
import resource
import sys
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from statistics import fmean
from typing import Any

import torch

from seqml.devices import choose_device
from seqml.errors import Diverged, Unsavable
from seqml.networks.fast.heap import keeping_freed_memory
from seqml.protocols.staged import Datasets, ProtocolConfig, StagedProtocol
from seqml.runtime.log import window
from seqml.runtime.packing import Packer
from seqml.runtime.provenance import provenance
from seqml.runtime.result import Result
from seqml.runtime.stages import setup_of
from seqml.runtime.state import State
from seqml.runtime.timing import StageTiming, Timing, steps_of
from seqml.runtime.trial import apart, start
from seqml.torch_flags import torch_settings

STEP_SECONDS, EVALUATION_SECONDS = 3.0, 3.0
"""How long steps and evaluations are timed for, in all stages together."""
STAGE_SECONDS = 120.0
"""Once the stages have taken this long, apart from their evaluations, the later ones are not begun."""
POINT_BYTES = 100
"""A point of the curves without the protocol's report, in curves.json and for TensorBoard."""
PAGE = 4096


def run_pilot(
    config: ProtocolConfig,
    seed: int,
    datasets: Datasets,
    *,
    device: str | None = "cpu",
    threads: int = 1,
    progress: Callable[[float], None] = lambda _: None,
    **_: object,
) -> Result:
    """Stand in for `run_trial`. The result has a `Timing` in `scores["timing"]`."""
    began, place = time.perf_counter(), choose_device(device)
    tf32 = getattr(config, "precision", "fp32") != "fp32"
    with apart(config, seed, place) as own, torch_settings(threads, tf32=tf32), keeping_freed_memory():
        protocol = start(own, seed, datasets, place, alive=partial(progress, 0.0))
        timing = Pilot(protocol).measure(time.perf_counter() - began)
    return Result("", "done", {}, seed, scores={"timing": timing}, seconds=time.perf_counter() - began)


class Pilot:
    def __init__(self, protocol: StagedProtocol) -> None:
        self.protocol, self.packer = protocol, Packer(protocol)
        self.on_gpu = protocol.device.type == "cuda"
        self.stages = protocol.config.stages(protocol.trial.datasets)
        self.state = State(b"", (), (), {})
        self.evaluation_seconds: dict[Hashable, float] = {}
        self.measurement: Any = None
        self.diverged = False

    def measure(self, setup_seconds: float) -> Timing:
        protocol, config, datasets = self.protocol, self.protocol.config, self.protocol.trial.datasets
        images = [split.images for dataset in datasets.values() for split in dataset.splits.values()]
        for array in images:
            array.reshape(-1)[::PAGE].sum()  # A whole trial brings all of it into memory.
        fixed = setup_seconds + protocol.skip_caching()
        stages, complete = self._time_stages()
        score_bytes, weight_bytes = 0, len(self.state.to_bytes())
        if complete and not self.diverged:
            fixed += self._time(protocol.metrics)
            score_bytes, weight_bytes = len(json.dumps(protocol.scores())), _bytes(protocol.weights())
        device = torch.cuda.get_device_name(protocol.device) if self.on_gpu else "cpu"
        origin = provenance(config, datasets, device, torch.get_num_threads())
        unit = 1 if sys.platform == "darwin" else 1024
        return Timing(
            device=device,
            setup=setup_of(origin | {"fast_cpu": protocol.fast_cpu()}),
            steps=steps_of(config),
            fixed=fixed,
            stages=stages,
            complete=complete,
            evaluation=fmean(self.evaluation_seconds.values() or [0]),
            evaluations=sum(len(config.evaluations(stage, datasets)) for stage in self.stages),
            memory=unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            data_bytes=sum(array.nbytes for array in images),
            card_memory=torch.cuda.max_memory_reserved(protocol.device) if self.on_gpu else 0,
            checkpoint_bytes=len(self.state.to_bytes()),
            score_bytes=score_bytes,
            weight_bytes=weight_bytes,
            frozen_bytes=_bytes(protocol.frozen_weights()),
        )

    def _time_stages(self) -> tuple[list[StageTiming], bool]:
        """Stages for which no time is left repeat those that led up to the last evaluations."""
        protocol, began = self.protocol, time.perf_counter()
        timed: list[StageTiming] = []
        latest: list[StageTiming] = []
        for protocol.stage in self.stages:
            latest.append(self._time_training())
            if evaluations := protocol.config.evaluations(protocol.stage, protocol.trial.datasets):
                protocol.measured[protocol.stage.name] = {key: self._evaluate(key) for key in evaluations}
                timed += latest
                spent = time.perf_counter() - began - sum(self.evaluation_seconds.values())
                if spent > STAGE_SECONDS and (left := len(self.stages) - len(timed)):
                    return [*timed, *islice(cycle(latest), left)], False
                latest = []
        return timed + latest, True

    def _time_training(self) -> StageTiming:
        """The first half of the steps that it takes are the warm-up. A GPU records a graph in them."""
        protocol, parent = self.protocol, self.state
        once, taken, least = self._time(protocol.begin), list[float](), 8 if self.on_gpu else 2
        deadline = math.inf
        while protocol.steps_done < protocol.steps() and (
            len(taken) < least or time.perf_counter() < deadline
        ):
            taken.append(self._time(protocol.step))
            if len(taken) == 1:  # It may have been long, as when it imports a library.
                deadline = time.perf_counter() + STEP_SECONDS / len(self.stages)
        steps, step, curve_bytes = protocol.steps(), 0.0, 0
        if taken:
            step = fmean(taken[len(taken) // 2 :])
            once += max(0, sum(taken) - step * len(taken))
            curve_bytes = steps // window(steps) * (POINT_BYTES + len(json.dumps(protocol.report())))
        protocol.skip_steps()
        once += self._time(self._save)
        return StageTiming(once, steps * step, len(self.state.without(parent.uses).to_bytes()), curve_bytes)

    def _save(self) -> None:
        with suppress(Unsavable):
            self.state = self.packer.pack({})

    def _evaluate(self, key: Hashable) -> Any:
        """Return the latest measurement, in place of one that was timed before or that has no time."""

        def evaluate() -> None:
            self.measurement = self.protocol.evaluate(key)

        if key not in self.evaluation_seconds and sum(self.evaluation_seconds.values()) < EVALUATION_SECONDS:
            self.evaluation_seconds[key] = self._time(evaluate)
        return self.measurement

    def _time(self, work: Callable[[], object]) -> float:
        """Numbers that are no longer finite take as long as any others, so the pilot goes on."""
        began = time.perf_counter()
        try:
            work()
        except Diverged:
            self.diverged = True
        if self.on_gpu:
            torch.cuda.synchronize(self.protocol.device)
        self.protocol.trial.alive()
        return time.perf_counter() - began


def _bytes(tensors: Mapping[str, torch.Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())

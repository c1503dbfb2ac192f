"""A pilot: a trial that takes only a few of each stage's steps and scores a few episodes, to time them."""

import copy
import json
import resource
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from itertools import pairwise
from statistics import median
from typing import Any

import numpy as np
import torch

from seqml.checkpoints.packer import Packer
from seqml.checkpoints.sharing import setup_of
from seqml.data.dataset import Dataset
from seqml.data.episodes import Sampler
from seqml.devices import choose_device
from seqml.errors import Unsavable
from seqml.networks.fast.cuda_graph import EAGER_STEPS
from seqml.networks.fast.lookup import EPISODES_AT_ONCE, FROZEN_AT_ONCE, FrozenSampler
from seqml.networks.norm import Norm
from seqml.oldconfig import Config
from seqml.protocols.domains import DomainsRun
from seqml.protocols.domains.scoring import accuracy, evaluation_episodes
from seqml.protocols.run import Diverged
from seqml.protocols.tasks import TasksRun, evaluation_sequence
from seqml.protocols.tasks.seqfomaml import adapt
from seqml.runtime.provenance import provenance
from seqml.runtime.result import Result
from seqml.runtime.timing import StageTiming, Timing, data_bytes
from seqml.runtime.trial import apart, start
from seqml.torch_flags import torch_settings

STEP_SECONDS = 2.0
"""How long warm steps are timed for, in all stages together."""
SCORING_SECONDS = 0.2
"""How long each part of the scoring is timed for."""
LONGEST_SECONDS = 120.0
"""After this, no further stage is begun."""
FISHER, FISHER_TASKS = "method.fisher_tasks", 9
"""The one setting of ours that makes the end of a domain long, and what a pilot cuts it to."""
PAGE = 4096


def run_pilot(
    config: Config,
    seed: int,
    datasets: Mapping[str, Dataset],
    *,
    device: str | None = "cpu",
    threads: int = 1,
    progress: Callable[[float], None] = lambda _: None,
    **_: object,
) -> Result:
    """Takes the place of `run_trial`. The result's `scores` hold a `Timing`, as plain values."""
    pilot = Pilot(choose_device(device), partial(progress, 0.0))
    with apart(config, seed, pilot.device) as own, torch_settings(threads, tf32=own.precision != "fp32"):
        timing = pilot.time(own, seed, datasets)
    return Result("", "done", config.nested(), seed, scores=asdict(timing), seconds=pilot.now())


class Pilot:
    def __init__(self, device: torch.device, alive: Callable[[], None]) -> None:
        self.device, self._alive = device, alive
        self._began = time.perf_counter()
        self._beats: list[float] | None = None
        self._diverged = False

    def now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter() - self._began

    def time(self, config: Config, seed: int, datasets: Mapping[str, Dataset]) -> Timing:
        omitted = max(0, config.flat().get(FISHER, 0) - FISHER_TASKS)
        if omitted:
            config = config.of(config.flat() | {FISHER: FISHER_TASKS}, config.plugins)
        run = start(config, seed, datasets, self.device, alive=self._beat)
        assert isinstance(run, DomainsRun | TasksRun)
        samplers = [
            each for own in run.samplers.values() for each in (own if isinstance(own, list) else [own])
        ]
        samplers = [sampler for sampler in samplers if sampler.split.classes]
        for sampler in samplers:
            sampler.split.images.reshape(-1)[::PAGE].sum()  # a whole trial brings all of it into memory
        setup = self.now()
        frozen = self._fill([sampler for sampler in samplers if isinstance(sampler, FrozenSampler)])
        if isinstance(run, DomainsRun):
            stages, episode, image = self._domains(run, omitted)
            count = len(run.stages)
        else:
            stages, episode, image, count = [self._meta_training(run)], self._sequence(run), 0.0, 1
        # The weights name each domain's head, which a method may not know before it has been there.
        whole = isinstance(run, TasksRun) or run.finished
        weights = sum(each.nbytes for each in run.weights().values()) if whole else stages[-1].stage_bytes
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        on_gpu = self.device.type == "cuda"
        name = torch.cuda.get_device_name(self.device) if on_gpu else "cpu"
        return Timing(
            device=name,
            machine=setup_of(provenance(config, datasets, name, torch.get_num_threads())),
            setup=setup,
            stages=stages + stages[-1:] * (count - len(stages)),
            timed_stages=len(stages),
            episode=episode,
            image=image,
            frozen=frozen,
            frozen_block=FROZEN_AT_ONCE,
            memory=peak - data_bytes(datasets),
            card_memory=torch.cuda.max_memory_reserved(self.device) if on_gpu else 0,
            weight_bytes=weights,
            diverged=self._diverged,
        )

    def _beat(self) -> None:
        self._alive()
        if self._beats is not None:
            self._beats.append(self.now())

    def _seconds(self, work: Callable[[], object], times: int = 1) -> float:
        """Numbers that are no longer finite take as long as any others, so the pilot goes on."""
        began = self.now()
        for _ in range(times):
            try:
                work()
            except Diverged:
                self._diverged = True
            self._alive()
        return self.now() - began

    def _repeated(self, work: Callable[[], object], seconds: float, most: int) -> tuple[float, int]:
        """The time that it took, and how often it was done. A GPU is waited for only now and then."""
        spent, done, times = 0.0, 0, 1
        while times > 0:
            spent += self._seconds(work, times)
            done += times
            times = min(done, most - done, int((seconds - spent) * done / spent))
        return spent, done

    def _warm(self, work: Callable[[], object], most: int = 1000) -> float:
        """The seconds of one go, after a first that does not count."""
        self._seconds(work)
        spent, done = self._repeated(work, SCORING_SECONDS, most)
        return spent / done

    def _steps(
        self, step: Callable[[], None], steps: int, seconds: float, before: float
    ) -> tuple[float, float]:
        """The seconds of a warm step, and what the first ones take beyond that."""
        cold = min(steps, 1 if self.device.type == "cpu" else EAGER_STEPS + 1)
        first = self._seconds(step, cold)
        # A slow step that is much like those of the stage before holds no warm-up worth another step.
        usual = cold == 1 and seconds < first < 3 * before
        if cold == steps or usual or self.now() > LONGEST_SECONDS:
            return first / max(cold, 1), 0.0
        spent, done = self._repeated(step, seconds, steps - cold)
        return spent / done, max(0.0, first - cold * spent / done)

    def _saving(self, run: DomainsRun | TasksRun) -> tuple[float, int, int]:
        """The seconds and bytes of a checkpoint, and the bytes of a stage. All are 0 if it is unsavable."""
        pack, began = partial(Packer(run, self.device).pack, generators=run.config.draws_globally), self.now()
        try:
            checkpoint = len(pack(run.state()))
            return self.now() - began, checkpoint, len(pack(run.stage_state()))
        except Unsavable:
            return 0.0, 0, 0

    @torch.no_grad()
    def _fill(self, samplers: list[FrozenSampler]) -> float:
        """The seconds of embedding one image. Then every table is made to look full, as it soon would be."""
        if not samplers:
            return 0.0
        first = samplers[0]
        index = torch.arange(min(FROZEN_AT_ONCE, len(first.split.images)), device=self.device)

        def embed() -> torch.Tensor:
            return first.backbone.features(first.images(first.pixels(index)), Norm.RUNNING)

        seconds, known = self._warm(embed) / len(index), embed().cpu()
        for sampler in samplers:
            table, done = sampler._table
            torch.index_select(known, 0, torch.arange(len(table)) % len(known), out=table)
            done.update(range(len(table) // FROZEN_AT_ONCE + 1))
        return seconds

    def _domains(self, run: DomainsRun, omitted: int) -> tuple[list[StageTiming], float, float]:
        run.accuracy = lambda *_: 0.0  # type: ignore[method-assign]
        stages = [self._domain(run, omitted, 0.0)]
        episode, image = self._scoring(run)
        while not run.finished and self.now() < LONGEST_SECONDS:
            stages.append(self._domain(run, omitted, stages[-1].step))
        return stages, episode, image

    def _domain(self, run: DomainsRun, omitted: int, before: float) -> StageTiming:
        method, steps, stage = run.method, run.method.steps(), run.stages_done

        def step() -> None:
            done = method.steps_done
            while method.steps_done == done < method.steps():  # `forward` scores before the first step
                run.advance()

        def end() -> None:
            method.steps_done = method.steps()
            while run.stages_done == stage:
                run.advance()

        each, warm_up = self._steps(step, steps, STEP_SECONDS / len(run.stages), before)
        point = {k: v for k, v in run._log_point().items() if k != "domain"} if steps else {}
        saving = self._saving(run)
        self._beats = []
        ending = self._seconds(end)
        gaps, self._beats = [later - earlier for earlier, later in pairwise(self._beats)], None
        rest = warm_up + ending + (omitted * median(gaps) if gaps else 0.0)
        return StageTiming(each, steps / run.config.steps, rest, *saving, _point_bytes(point))

    def _scoring(self, run: DomainsRun) -> tuple[float, float]:
        """Images may be embedded once for all episodes, so repeating one episode tells the costs apart."""
        sampler, wanted = run.samplers["test"][0], run.config.eval_tasks
        repeating = _repeating(sampler)
        run._resident.turn_to(("test", 0))

        def seconds(sampler: Sampler, episodes: int) -> float:
            learner = run.learner.shaped(eval_tasks=episodes)
            score = partial(accuracy, learner, sampler, "test", *run.method.scoring(0), self._alive)
            first = self._seconds(score)
            return first if first > 5 * SCORING_SECONDS else self._warm(score, 5)

        one = seconds(repeating, 1)
        count, many = 1, one
        while count < wanted and many < max(2 * one, SCORING_SECONDS / 2):
            count = min(4 * count, wanted)
            many = seconds(repeating, count)
        episode = max(0.0, many - one) / (count - 1) if count > 1 else 0.0
        count = min(count, EPISODES_AT_ONCE)
        images = len(np.unique(evaluation_episodes(sampler, "test", count)))
        return episode, max(0.0, seconds(sampler, count) - count * episode) / images

    def _meta_training(self, run: TasksRun) -> StageTiming:
        each, warm_up = self._steps(run.advance, run.steps, STEP_SECONDS, 0.0)
        return StageTiming(each, 1.0, warm_up, *self._saving(run), _point_bytes({}))

    def _sequence(self, run: TasksRun) -> float:
        """A sequence learns each task once, and then scores all tasks so far."""
        config, network, sampler = run.config, run.network, run.samplers["test"]
        runs, length = min(run._runs_at_once(), config.eval_runs), config.eval_length
        run._resident.turn_to("test")
        network.norm, began = Norm.TRANSDUCTIVE, self.now()
        index = [evaluation_sequence(config, sampler, "test", number) for number in range(runs)]
        support, query = network.tasks(sampler.episodes(run.streams.send(index)))
        drawing, phi, few = self.now() - began, run.phi.expand(runs, -1), min(length, 4)
        learning = self._warm(
            lambda: adapt(network.gradient, phi, support[:, :1], config.inner_steps, config.inner_lr), length
        )
        scoring = self._warm(lambda: network.logits(phi, query[:, :few]), length) / few
        return (drawing + length * learning + length * (length + 1) / 2 * scoring) / runs


def _repeating(sampler: Sampler) -> Sampler:
    """One whose episodes are all the same."""
    other = copy.copy(sampler)
    vars(other)["indices"] = lambda rng, count: sampler.indices(rng, count)[:1].repeat(count, 0)
    return other


def _point_bytes(report: dict[str, Any]) -> int:
    """In curves.json, and as an event for TensorBoard, which has the names but only the plain numbers."""
    drawn = {name: value for name, value in report.items() if isinstance(value, int | float)}
    return 75 + len(json.dumps(list(report.values()))) + sum(len(name) + 9 for name in drawn)

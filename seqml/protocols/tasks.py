"""`protocol: tasks`: meta-train an initialisation, then learn long task sequences from it by plain SGD."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqml.data.augment import augmented
from seqml.data.dataset import Dataset, scored
from seqml.data.episodes import Sampler
from seqml.data.resident import Resident
from seqml.devices import fast_gpu, is_gpu
from seqml.networks.classifier import make_classifier
from seqml.networks.fast.cuda_graph import GraphedStep, can_replay
from seqml.networks.fast.lookup import make_sampler
from seqml.networks.norm import Norm
from seqml.oldconfig import MetaConfig, TasksConfig
from seqml.optim import adam_direction, rate_factor
from seqml.protocols import metrics
from seqml.protocols.run import Diverged, Position, TrainingLog, correct
from seqml.protocols.seqfomaml import adapt, meta_gradient
from seqml.rng import Streams, generator

GPU_RUNS, GPU_VALUES = 4, 2**27
"""On a GPU's fast path, so many evaluation runs may advance together, in so many pixels and activations."""


def evaluation_sequence(config: TasksConfig, sampler: Sampler, part: str, run: int) -> NDArray[np.int64]:
    return sampler.indices(generator("evaluation", part, run), config.eval_length, config.disjoint_classes)


class TasksRun:
    def __init__(
        self,
        config: TasksConfig,
        datasets: Mapping[str, Dataset],
        streams: Streams,
        alive: Callable[[], None],
    ) -> None:
        self.config, self.streams, self._alive = config, streams, alive
        self._scored = scored(datasets[name] for name in config.datasets)
        dataset = datasets[config.dataset]
        self.network = network = make_classifier(config, dataset.splits["test"].images.shape[3], streams)
        if network.backbone:
            network.backbone.check_trainable()
        self._resident = resident = Resident(streams.device)
        self.samplers = {
            part: make_sampler(
                config, dataset, part, network.channels, streams, network.backbone, alive, resident
            )
            for part in dataset.splits
        }
        self.phi = streams.send(self.network.initial(streams["init"]))
        self.steps = config.steps if isinstance(config, MetaConfig) else 0
        resident.reserve([self.samplers[part]] for part in [*self._scored, *["train"] * bool(self.steps)])
        self.steps_done = 0
        self.moments: dict[str, Tensor] = {}
        self.log = TrainingLog(self.phi)
        self.log.losses = []
        self.right: dict[str, list[Tensor]] = {part: [] for part in self._scored}
        """For each evaluation run so far, how many queries of task i were right after task t."""
        self._replayed = can_replay(config)
        self._graphed = GraphedStep(streams)

    @property
    def finished(self) -> bool:
        return all(len(runs) == self.config.eval_runs for runs in self.right.values())

    @property
    def fraction(self) -> float:
        config = self.config
        # In forward passes of one image a class; a pass with gradients costs about three.
        adapting, length = 3 * config.inner_steps, config.eval_length
        run = length * (adapting * config.eval_shots + config.eval_queries * (length + 1) / 2)
        step = 0
        if isinstance(config, MetaConfig):
            step = config.meta_batch * config.length * (adapting * config.shots + 6 * config.queries)
        done = step * self.steps_done + run * sum(map(len, self.right.values()))
        return done / (step * self.steps + run * len(self._scored) * config.eval_runs)

    @property
    def position(self) -> Position | None:
        training = self.steps and not any(self.right.values())
        return Position(0, self.steps_done, self.steps_done == self.steps) if training else None

    def advance(self) -> None:
        self.network.norm = Norm.TRACK if self.steps_done < self.steps else Norm.TRANSDUCTIVE
        if self.steps_done < self.steps:
            self._resident.turn_to("train")
            loss = self._graphed(self.step) if self._replayed else self.step()
            self.steps_done += 1
            self.log.add(loss, self.steps_done, self.steps, self.watched(), dict)
            return
        part = next(part for part, runs in self.right.items() if len(runs) < self.config.eval_runs)
        first = len(self.right[part])
        self.right[part] += self.evaluate(part, range(first, self.config.eval_runs)[: self._runs_at_once()])

    def rehearse(self) -> None:
        if self.steps:
            self.advance()
        self.steps_done = self.steps
        self.advance()

    def _runs_at_once(self) -> int:
        config = self.config
        values = config.ways * (config.eval_shots + config.eval_queries) * config.image_size**2
        if self.network.backbone or not (is_gpu(self.phi.device) and fast_gpu()):
            return 1
        return min(GPU_RUNS, max(1, GPU_VALUES // (values * (config.eval_length + config.filters))))

    def step(self) -> Tensor:
        config, sampler = self.config, self.samplers["train"]
        assert isinstance(config, MetaConfig)

        def sequences(rng: np.random.Generator) -> Any:
            return [
                sampler.indices(rng, config.length, config.disjoint_classes) for _ in range(config.meta_batch)
            ]

        tasks = sampler.episodes(self.streams.draw("episodes", sequences))
        loss, g = meta_gradient(
            self.network.gradient,
            self.phi,
            *self.network.tasks(augmented(config, self.streams, tasks, "episodes")),
            config.inner_steps,
            config.inner_lr,
            both=config.objective == "both",
        )
        g = g.add(self.phi, alpha=config.weight_decay) if config.weight_decay else g
        rate = config.lr * rate_factor(config.schedule, self.steps_done, self.steps)
        self.phi -= rate * adam_direction(self.moments, g)
        return loss

    def evaluate(self, part: str, runs: range) -> list[Tensor]:
        """Learn each run's tasks in turn, scoring all so far after each. All models get the same runs."""
        config, sampler, length = self.config, self.samplers[part], self.config.eval_length
        self._graphed = GraphedStep(self.streams)
        self._resident.turn_to(part)
        index = [evaluation_sequence(config, sampler, part, run) for run in runs]
        tasks = sampler.episodes(self.streams.send(index))
        support, query = self.network.tasks(tasks)
        phi = self.phi.expand(len(runs), -1)
        right = phi.new_zeros((len(runs), length, length), dtype=torch.float64)
        for t in range(length):
            phi = adapt(
                self.network.gradient, phi, support[:, t : t + 1], config.inner_steps, config.inner_lr
            )
            right[:, t, : t + 1] = correct(self.network.logits(phi, query[:, : t + 1]))
            self._alive()
        if right.isnan().any():
            raise Diverged(f"predictions were no longer finite while learning a sequence of {part} tasks")
        return list(right.to("cpu", torch.int32))

    def scores(self) -> dict[str, Any]:
        def matrix(right: Tensor, runs: int) -> list[list[float]]:
            percent = 100 * right.double() / (runs * self.config.ways * self.config.eval_queries)
            return [row[: t + 1] for t, row in enumerate(percent.tolist())]

        def curves(matrix: metrics.Matrix) -> dict[str, Any]:
            return {"mean_curve": metrics.mean_curve(matrix), "first_curve": metrics.first_curve(matrix)}

        scores: dict[str, Any] = {}
        for part, prefix in self._scored.items():
            runs = self.right[part]
            mean = matrix(torch.stack(runs).sum(0), len(runs))
            own = {"matrix": mean, **curves(mean), "runs": [curves(matrix(run, 1)) for run in runs]}
            scores |= {prefix + name: value for name, value in own.items()}
        return scores

    def weights(self) -> dict[str, Tensor]:
        return self.network.named_tensors(self.phi)

    def figures(self) -> dict[str, float | None]:
        return {}

    def state(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("phi", "steps_done", "moments", "right")}
        if backbone := self.network.backbone:
            own |= {"attributes": backbone.attributes(), "statistics": backbone.statistics()}
        return own | {"log": vars(self.log), "streams": self.streams.state()}

    def load(self, state: dict[str, Any]) -> None:
        self.phi, self.steps_done, self.moments = state["phi"], state["steps_done"], state["moments"]
        self.right = {part: [run.cpu() for run in runs] for part, runs in state["right"].items()}
        if backbone := self.network.backbone:
            backbone.load_attributes(state["attributes"])
            for tensor, saved in zip(backbone.statistics(), state["statistics"], strict=True):
                tensor.copy_(saved)
        vars(self.log).update(state["log"])
        self.streams.load(state["streams"])
        self._graphed = GraphedStep(self.streams)

    def watched(self) -> list[Tensor]:
        return [self.phi]

    def stage_state(self) -> dict[str, Any]:
        own = {name: value for name, value in self.state().items() if name not in ("right", "log")}
        return own | {"losses": self.log.losses}

    def load_stage(self, number: int, state: dict[str, Any]) -> None:
        self.load(self.state() | state)
        self.log.replay(state["losses"], self.steps, dict)

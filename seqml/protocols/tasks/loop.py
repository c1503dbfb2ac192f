"""Meta-trains an initialisation by SeqFOMAML, and learns the evaluation sequences from it."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqml.data.augment import augmented
from seqml.data.dataset import scored
from seqml.data.device_cache import DeviceCache
from seqml.data.episodes import Sampler
from seqml.devices import fast_gpu, is_gpu
from seqml.errors import Diverged
from seqml.networks.classifier import Classifier
from seqml.networks.fast.cuda_graph import GraphedStep
from seqml.networks.norm import Norm
from seqml.optim import adam_direction, decayed, rate_factor
from seqml.protocols import metrics as accuracies
from seqml.protocols.sampling import correct, make_sampler, skip_embedding
from seqml.protocols.staged import StagedProtocol
from seqml.protocols.tasks.seqfomaml import adapt, meta_gradient
from seqml.protocols.tasks.settings import MetaConfig, TasksConfig
from seqml.rng import Streams, generator

GPU_RUNS, GPU_VALUES = 4, 2**27
"""On a GPU's fast path, so many evaluation runs may advance together, in so many pixels and activations."""


def evaluation_sequence(config: TasksConfig, sampler: Sampler, part: str, run: int) -> NDArray[np.int64]:
    return sampler.indices(generator("evaluation", part, run), config.eval_length, config.disjoint_classes)


def _curves(matrix: accuracies.Matrix) -> dict[str, Any]:
    return {"mean_curve": accuracies.mean_curve(matrix), "first_curve": accuracies.first_curve(matrix)}


class Tasks(StagedProtocol):
    """`phi` is the initialisation. An evaluation counts the right queries of task i after task t."""

    config: TasksConfig

    def setup(self) -> None:
        config, dataset = self.config, self.trial.datasets[self.config.dataset]
        self.streams = streams = Streams(self.seed, self.device, self.trial.dtype)
        self.network = network = Classifier(config, dataset.splits["test"].images.shape[3], streams)
        network.backbone.check_trainable()
        self.phi, self.moments = network.start, dict[str, Tensor]()
        self._scored = scored([dataset])
        self._device_cache = DeviceCache(self.device)
        source = network.channels, streams, network.backbone, self.trial.alive, self._device_cache
        self.samplers = {part: make_sampler(config, dataset, part, *source) for part in dataset.splits}
        self._used = [*self._scored, "train"] if self.steps() else self._scored
        self._device_cache.reserve([self.samplers[part]] for part in self._used)
        self._graphed = GraphedStep(streams, config.replayable)
        self._ahead: dict[tuple[str, int], Tensor] = {}
        """The evaluations that a GPU took together with an earlier one."""

    def steps(self) -> int:
        return self.config.steps if isinstance(self.config, MetaConfig) else 0

    def step(self) -> Tensor:
        self.network.norm = Norm.TRACK
        self._device_cache.switch_to("train")
        loss = self._graphed(self.meta_step)
        self.steps_done += 1
        return loss

    def meta_step(self) -> Tensor:
        config, sampler = self.config, self.samplers["train"]
        assert isinstance(config, MetaConfig)

        def sequences(rng: np.random.Generator) -> Any:
            return [
                sampler.indices(rng, config.length, config.disjoint_classes) for _ in range(config.meta_batch)
            ]

        tasks = sampler.episodes(self.streams.draw("episodes", sequences))
        support, query = self.network.tasks(augmented(config, self.streams, tasks, "episodes"))
        loss, g = meta_gradient(
            self.network.gradient,
            self.phi,
            support,
            query,
            config.inner_steps,
            config.inner_lr,
            both=config.objective == "both",
        )
        rate = config.lr * rate_factor(config.schedule, self.steps_done, config.steps)
        self.phi -= rate * adam_direction(self.moments, decayed(g, self.phi, config.weight_decay))
        return loss

    def evaluate(self, evaluation: tuple[str, int]) -> Tensor:
        if evaluation not in self._ahead:
            part, first = evaluation
            runs = range(first, self.config.eval_runs)[: self._runs_at_once()]
            self._ahead = {(part, run): x for run, x in zip(runs, self.learn_runs(part, runs), strict=True)}
        return self._ahead.pop(evaluation)

    def learn_runs(self, part: str, runs: range) -> list[Tensor]:
        """Learn each run's tasks in turn, scoring all so far after each. All models get the same runs."""
        config, sampler, length = self.config, self.samplers[part], self.config.eval_length
        self.network.norm = Norm.TRANSDUCTIVE
        self._graphed.reset()
        self._device_cache.switch_to(part)
        index = [evaluation_sequence(config, sampler, part, run) for run in runs]
        tasks = sampler.episodes(self.streams.send(index))
        support, query = self.network.tasks(tasks)
        phi = self.phi.expand(len(runs), -1)
        right = phi.new_zeros((len(runs), length, length), dtype=torch.float64)
        for t in range(length):
            phi = adapt(
                self.network.gradient, phi, support[:, t : t + 1], config.inner_steps, config.inner_lr
            )
            right[:, t, : t + 1] = correct(self.network.logits(phi, query[:, : t + 1]), tasks.query_labels)
            self.trial.alive()
        if right.isnan().any():
            raise Diverged(f"predictions were no longer finite while learning a sequence of {part} tasks")
        return list(right.to("cpu", torch.int32))

    def _runs_at_once(self) -> int:
        config = self.config
        values = config.ways * (config.eval_shots + config.eval_queries) * config.image_size**2
        if config.backbone != "conv" or not (is_gpu(self.device) and fast_gpu()):
            return 1
        return min(GPU_RUNS, max(1, GPU_VALUES // (values * (config.eval_length + config.filters))))

    def rehearse(self) -> None:
        self.evaluate(("test", 0))

    def skip_caching(self) -> float:
        return skip_embedding(self.samplers[part] for part in self._used)

    def progress(self, evaluated: float) -> float:
        config = self.config
        # In forward passes of one image a class; a pass with gradients costs about three.
        adapting, length = 3 * config.inner_steps, config.eval_length
        run = length * (adapting * config.eval_shots + config.eval_queries * (length + 1) / 2)
        evaluation, step = run * len(self._scored) * config.eval_runs, 0
        if isinstance(config, MetaConfig):
            step = config.meta_batch * config.length * (adapting * config.shots + 6 * config.queries)
        return (step * self.steps_done + evaluation * evaluated) / (step * self.steps() + evaluation)

    def score(self, split: str) -> dict[str, float | None]:
        return accuracies.of_split(self.scores(), split, ways=self.config.ways)

    def scores(self) -> dict[str, Any]:
        scores: dict[str, Any] = {}
        measured = self.measured[self.stage.name]
        for part, prefix in self._scored.items():
            runs = [measured[part, run].cpu() for run in range(self.config.eval_runs)]
            mean = self._matrix(runs)
            named = {"matrix": mean, **_curves(mean), "runs": [_curves(self._matrix([run])) for run in runs]}
            scores |= {prefix + name: value for name, value in named.items()}
        return scores

    def _matrix(self, runs: list[Tensor]) -> list[list[float]]:
        """Return the runs' mean accuracies, in percent."""
        queries = len(runs) * self.config.ways * self.config.eval_queries
        percent = 100 * torch.stack(runs).sum(0).double() / queries
        return [row[: t + 1] for t, row in enumerate(percent.tolist())]

    def watched(self) -> list[Tensor]:
        return [self.phi]

    def weights(self) -> dict[str, Tensor]:
        return self.network.backbone.without_frozen(self.network.named_tensors(self.phi))

    def frozen_weights(self) -> dict[str, Tensor]:
        return self.network.backbone.frozen_weights()

    def state(self) -> dict[str, Any]:
        training = {"phi": self.phi, "steps_done": self.steps_done, "moments": self.moments}
        return training | {"buffers": self.network.backbone.buffers(), "streams": self.streams.state()}

    def load(self, state: dict[str, Any]) -> None:
        self.phi, self.steps_done, self.moments = state["phi"], state["steps_done"], state["moments"]
        for name, buffer in state["buffers"].items():
            self.network.backbone.buffers()[name].copy_(buffer)
        self.streams.load(state["streams"])
        self._graphed.reset()

    def shared_with_user(self) -> dict[str, Any]:
        return {} if self.config.backbone == "conv" else self.network.backbone.layers_and_weights()

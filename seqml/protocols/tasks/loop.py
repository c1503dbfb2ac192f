"""Meta-trains an initialisation, and learns the evaluation sequences from it."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqml.data.augment import augmented
from seqml.data.dataset import scored
from seqml.data.device_cache import DeviceCache
from seqml.data.episodes import Episodes, Sampler
from seqml.errors import Diverged, InputError
from seqml.networks.fast.cuda_graph import GraphedStep
from seqml.networks.fast.lockstep import Lockstep
from seqml.optim import adam_direction, decayed, rate_factor
from seqml.protocols import metrics as accuracies
from seqml.protocols.sampling import make_sampler, skip_embedding
from seqml.protocols.staged import StagedProtocol
from seqml.protocols.tasks import seqfomaml
from seqml.protocols.tasks.network import Network
from seqml.protocols.tasks.sequences import UNSCORED, TaskSequence, of_images
from seqml.protocols.tasks.settings import MetaConfig, TasksConfig
from seqml.rng import Streams, generator


def evaluation_sequence(config: TasksConfig, sampler: Sampler, part: str, run: int) -> NDArray[np.int64]:
    """Return its images' indices. Growing labels validate on as many classes as there are."""
    length = config.eval_length
    if config.growing:
        length = min(length, sampler.class_count // sampler.ways)
    return sampler.indices(generator("evaluation", part, run), length, config.disjoint)


def _curves(matrix: accuracies.Matrix) -> dict[str, Any]:
    return {"mean_curve": accuracies.mean_curve(matrix), "first_curve": accuracies.first_curve(matrix)}


class Tasks(StagedProtocol):
    """`phi` is the initialisation. An evaluation counts the right queries of task i after task t."""

    config: TasksConfig

    def setup(self) -> None:
        config, dataset = self.config, self.trial.datasets[self.config.dataset]
        self.streams = streams = Streams(self.seed, self.device, self.trial.dtype)
        self.network = network = Network(config, dataset.splits["test"].images.shape[-1], streams)
        network.backbone.check_trainable()
        self.phi, self.moments = network.initial_phi, dict[str, Tensor]()
        self.lockstep = (
            Lockstep(network.backbone, network.layout, config.ways) if config.is_plain_sgd else None
        )
        self.state_size: int | None = None
        """That of the inner learner after the first test sequence."""
        self._scored = scored([dataset])
        self._device_cache = DeviceCache(self.device)
        source = network.embedder.channels, streams, network.backbone, self.trial.alive, self._device_cache
        fixed = not (network.inner.adapts_backbone or network.embedder.transductive)
        self.samplers = {
            part: make_sampler(config, dataset, part, *source, fixed=fixed and part != "train")
            for part in dataset.splits
        }
        self._used = [*self._scored, "train"] if self.steps() else self._scored
        self._device_cache.reserve([self.samplers[part]] for part in self._used)
        self._graphed = GraphedStep(streams, config.replayable)

    def steps(self) -> int:
        """A frozen backbone may leave nothing to meta-learn."""
        return self.config.steps if isinstance(self.config, MetaConfig) and len(self.phi) else 0

    def step(self) -> Tensor:
        self._device_cache.switch_to("train")
        loss = self._graphed(self.meta_step)
        self.steps_done += 1
        return loss

    def meta_step(self) -> Tensor:
        config, sampler = self.config, self.samplers["train"]
        assert isinstance(config, MetaConfig)

        def sequences(rng: np.random.Generator) -> Any:
            return [sampler.indices(rng, config.length, config.disjoint) for _ in range(config.meta_batch)]

        tasks = sampler.episodes(self.streams.draw("episodes", sequences))
        loss, g = self.meta_gradient(augmented(config, self.streams, tasks, "episodes"))
        rate = config.lr * rate_factor(config.schedule, self.steps_done, config.steps)
        self.phi -= rate * adam_direction(self.moments, decayed(g, self.phi, config.weight_decay))
        return loss

    def meta_gradient(self, tasks: Episodes) -> tuple[Tensor, Tensor]:
        """Return the mean loss and meta-gradient of sequences, whose items are (sequences, tasks, ...)."""
        config, network = self.config, self.network
        assert isinstance(config, MetaConfig)
        both = config.objective == "both"
        if self.lockstep:
            options, (support, query) = network.inner.options, self.lockstep.tasks(tasks)
            return seqfomaml.meta_gradient(
                self.lockstep.gradient, self.phi, support, query, options.inner_steps, options.inner_lr, both
            )
        known, losses, total = tasks.known_features(), [], torch.zeros_like(self.phi)
        with network.using(self.phi, self.streams["inner"], training=True):
            for n in range(len(tasks)):
                if known:
                    sequence = TaskSequence(network, [*known.support[n]], [*known.query[n]], config.ways)
                else:
                    sequence = of_images(network, tasks.support[n], tasks.query[n], config.ways)
                loss = sequence.reptile() if config.meta_gradient == "reptile" else sequence.objective(both)
                if not loss.requires_grad:
                    raise InputError("inner: its logits depend on nothing meta-learned. Are they detached?")
                parts = torch.autograd.grad(loss, network.leaves(), materialize_grads=True)
                total += torch.cat([part.flatten() for part in parts])
                losses.append(loss.detach())
        return torch.stack(losses).mean(), total / len(tasks)

    def evaluate(self, evaluation: tuple[str, int]) -> Tensor:
        """Learn a run's tasks in turn, and score those so far. All models get the same runs."""
        (part, run), config, network = evaluation, self.config, self.network
        sampler = self.samplers[part]
        self._graphed.reset()
        self._device_cache.switch_to(part)
        index = self.streams.send(evaluation_sequence(config, sampler, part, run))
        with network.using(self.phi, generator("inner", part, run)):
            if (features := sampler.features(index)) is None:
                tasks = sampler.episodes(index)
                sequence = of_images(network, tasks.support, tasks.query, sampler.ways)
            else:
                sets = features.flatten(3).split([sampler.shots, sampler.queries], 2)
                support, query = ([*x.flatten(1, 2)] for x in sets)
                sequence = TaskSequence(network, support, query, sampler.ways)
            right = sequence.right_answers(config.score_every, self.trial.alive)
        if right.isnan().any():
            raise Diverged(f"predictions were no longer finite while learning a sequence of {part} tasks")
        if evaluation == ("test", 0):
            self.state_size = sequence.state_size()
        return right.to("cpu", torch.int32)

    def rehearse(self) -> None:
        self.evaluate(("test", 0))

    def skip_caching(self) -> float:
        return skip_embedding(self.samplers[part] for part in self._used)

    def progress(self, evaluated: float) -> float:
        config, inner = self.config, self.network.inner
        # In forward passes of one image a class; a pass with gradients costs about three.
        adapting, scorings = 1, 1.0
        if inner.adapts_backbone:
            adapting = 3 * getattr(inner.options, "inner_steps", 1)
            scorings = (config.eval_length + 1) / 2 / config.score_every
        task = config.eval_ways * (adapting * config.eval_shots + scorings * config.eval_queries)
        evaluation, step = task * config.eval_length * len(self._scored) * config.eval_runs, 0
        if isinstance(config, MetaConfig):
            tasks = config.meta_batch * config.length
            step = tasks * config.ways * (max(adapting, 3) * config.shots + 6 * config.queries)
        return (step * self.steps_done + evaluation * evaluated) / (step * self.steps() + evaluation)

    def metrics(self) -> dict[str, float | None]:
        return super().metrics() | ({} if self.state_size is None else {"cost.state": float(self.state_size)})

    def score(self, split: str) -> dict[str, float | None]:
        return accuracies.of_split(
            self.scores(), split, ways=self.config.eval_ways if self.config.fits_decay else None
        )

    def scores(self) -> dict[str, Any]:
        scores: dict[str, Any] = {}
        measured = self.measured[self.stage.name]
        for part, prefix in self._scored.items():
            runs = [measured[part, run].cpu() for run in range(self.config.eval_runs)]
            mean = self._matrix(runs)
            named = {"matrix": mean, **_curves(mean), "runs": [_curves(self._matrix([run])) for run in runs]}
            scores |= {prefix + name: value for name, value in named.items()}
        return scores

    def _matrix(self, runs: list[Tensor]) -> list[list[Any]]:
        """Return the runs' mean accuracies in percent, with None for those that `score_every` leaves out."""
        queries = len(runs) * self.config.eval_ways * self.config.eval_queries
        rows = (row[: t + 1].tolist() for t, row in enumerate(sum(runs[1:], runs[0])))
        return [[None if right <= UNSCORED else 100 * right / queries for right in row] for row in rows]

    def watched(self) -> list[Tensor]:
        return [self.phi]

    def weights(self) -> dict[str, Tensor]:
        return self.network.backbone.without_frozen(self.network.named_tensors(self.phi))

    def fast_cpu(self) -> str | None:
        return self.network.backbone.fast_cpu

    def frozen_weights(self) -> dict[str, Tensor]:
        return self.network.backbone.frozen_weights()

    def state(self) -> dict[str, Any]:
        training = {"phi": self.phi, "steps_done": self.steps_done, "moments": self.moments}
        training |= {} if self.state_size is None else {"state_size": self.state_size}
        return training | {"buffers": self.network.backbone.buffers(), "streams": self.streams.state()}

    def load(self, state: dict[str, Any]) -> None:
        self.phi, self.steps_done, self.moments = state["phi"], state["steps_done"], state["moments"]
        for name, buffer in state["buffers"].items():
            self.network.backbone.buffers()[name].copy_(buffer)
        self.state_size = state.get("state_size")
        self.streams.load(state["streams"])
        self._graphed.reset()

    def shared_with_user(self) -> dict[str, Any]:
        shared = {} if self.config.backbone == "conv" else self.network.backbone.layers_and_weights()
        if "inner" in self.config.plugins.sources:
            shared["inner learner"] = self.network.inner
        return shared

"""A meta-learned initialisation, from which each episode is learned."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from seqml.data.augment import LUMA
from seqml.data.episodes import Episodes, Sampler
from seqml.networks.classifier import Classifier, TaskSets
from seqml.networks.trunk import Trunk
from seqml.protocols.model import Model, fill, position
from seqml.protocols.tasks.loop import evaluation_sequence
from seqml.protocols.tasks.seqfomaml import adapt
from seqml.protocols.tasks.settings import TasksConfig
from seqml.rng import Streams


class TasksModel(Model):
    """On `conv`, `head` is the whole network."""

    config: TasksConfig

    def __init__(
        self, config: TasksConfig, saved: dict[str, Tensor], domain: int | str | None, device: str
    ) -> None:
        super().__init__(config, saved, position(config.datasets, domain), device)

    def _load(self, saved: dict[str, Tensor], streams: Streams) -> Trunk | None:
        conv = self.config.backbone == "conv"
        self._channels = saved["0.kernel"].shape[1] if conv else 3
        self._classifier = classifier = Classifier(self.config, self._channels, streams)
        phi, trunk = classifier.start, classifier.backbone
        fill(classifier.named_tensors(phi), saved)
        trunk.weights.detach().copy_(phi[: len(trunk.weights)])
        self.head = nn.Parameter(phi[0 if conv else len(trunk.weights) :].clone())
        return None if conv else trunk

    def _phi(self) -> Tensor:
        """Return the weights as they stand, for one sequence."""
        return (torch.cat([self._trunk.of_module().weights, self.head]) if self._trunk else self.head)[None]

    def _embed(self, images: Tensor) -> Tensor:
        if images.shape[1] > self._channels:  # It was trained on grey images.
            images = (images * images.new_tensor(LUMA)[:, None, None]).sum(1, keepdim=True)
        phi, task = self._phi(), self._task(images[None])
        return self._classifier.embed(phi, self._classifier.layout.operands(phi), task[:, 0])[0]

    def _logits(self, episode: Episodes) -> Tensor:
        config, support, query = self.config, self._task(episode.support), self._task(episode.query)
        with torch.enable_grad():
            start = self._phi().detach()
            phi = adapt(self._classifier.gradient, start, support, config.inner_steps, config.inner_lr)
        return self._classifier.logits(phi, query)[0, 0]

    def _task(self, images: Tensor) -> TaskSets:
        return self._classifier.sets(images[None])

    def _evaluation_episodes(self, sampler: Sampler, split: str) -> Iterable[NDArray[np.int64]]:
        return (
            evaluation_sequence(self.config, sampler, split, run)[0] for run in range(self.config.eval_runs)
        )

    @property
    def _transductive(self) -> bool:
        return self._classifier.backbone.normalised

"""A meta-learned initialisation, which learns an episode or goes on learning task after task."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from seqml.data.augment import LUMA
from seqml.data.episodes import Episodes, Sampler
from seqml.errors import InputError
from seqml.inner.base import InnerLearner
from seqml.inner.sgd import SGD
from seqml.networks.contents import dense_tensors
from seqml.networks.conv import ConvTrunk
from seqml.networks.trunk import Trunk
from seqml.protocols.model import Images, Labels, Model, as_labels, fill, position
from seqml.protocols.tasks.loop import evaluation_sequence
from seqml.protocols.tasks.network import Network
from seqml.protocols.tasks.settings import TasksConfig
from seqml.rng import Streams, generator


class TasksModel(Model):
    """On `conv`, `head` is the whole network. Once it has learned, its `state_dict` has that as "learned"."""

    config: TasksConfig
    statistics: Tensor | None
    _any_shots = True

    def __init__(
        self, config: TasksConfig, saved: dict[str, Tensor], domain: int | str | None, device: str
    ) -> None:
        super().__init__(config, saved, position(config.datasets, domain), device)
        self._learned: dict[str, Any] = {}
        """The inner learner's `state` and `labels`, the number of `tasks`, and the last one's `images`."""
        self.register_state_dict_post_hook(_save_learned)
        self.register_load_state_dict_pre_hook(_load_learned)

    def _load(self, saved: dict[str, Tensor], streams: Streams) -> Trunk | None:
        conv = self.config.backbone == "conv"
        self._channels = saved["0.kernel"].shape[1] if conv else 3
        self._network = network = Network(self.config, self._channels, streams)
        self._fixed_ways = isinstance(network.inner, SGD) and not self.config.growing
        phi, trunk, named = network.initial_phi, network.backbone, network.named_tensors(network.initial_phi)
        fill(named, saved)
        trunk.weights.detach().copy_(phi[: len(trunk.weights)])
        self.head = nn.Parameter(phi[0 if conv else len(trunk.weights) :].clone())
        self.register_buffer(
            "statistics", named["trunk.statistics"] if conv and self.config.growing else None
        )
        return None if conv else trunk

    @property
    def classes(self) -> Labels:
        """The labels that it has learned, in sorted order."""
        return np.sort(self._learned.get("labels", []))

    @torch.inference_mode(False)  # An inner loop needs gradients.
    def learn(self, images: Images, labels: Any) -> None:
        """Learn one more task, whose labels may be new or known."""
        x, given, before = self._images(images), as_labels(labels).tolist(), self._learned
        known = self._labels_after(len(x), given)
        places, tasks = {label: place for place, label in enumerate(known)}, before.get("tasks", 0)
        numbers = torch.tensor([places[label] for label in given], device=x.device)
        with self._as_in_trial(), self._inner(tasks) as inner:
            state = inner.learn(before["state"] if before else inner.start(), self._inputs(x), numbers)
        last = x if self._transductive else x[:1].clone()
        self._learned = {"state": state, "labels": known, "tasks": tasks + 1, "images": last}

    def predict(self, support: Any = None, labels: Any = None, query: Any = None) -> Labels:
        """Return each query's label: among the learned classes, or else from this support set alone."""
        if labels is not None:
            return super().predict(support, labels, query)
        return self.classes[self.logits(support, labels, query).argmax(1).numpy(force=True)]

    @torch.inference_mode(False)
    def logits(self, support: Any = None, labels: Any = None, query: Any = None) -> Tensor:
        """Return (queries, labels), with the labels in sorted order. It takes what `predict` takes."""
        given = sum(part is not None for part in (support, labels, query))
        if given == 3:
            return super().logits(support, labels, query)
        if given != 1 or labels is not None or not self._learned:
            raise InputError("Give support images, labels and queries, or call learn() and give queries")
        x, known = self._images(support if query is None else query), self._learned["labels"]
        filled = self._filled(x, self._learned["images"], self.config.eval_ways)
        with self._as_in_trial(), self._inner(self._learned["tasks"]):
            logits = self._predict(self._learned["state"], filled, len(known))
        return logits[: len(x), np.argsort(known)]

    def _labels_after(self, images: int, given: list[Any]) -> list[Any]:
        """Return the labels so far with those of a task, if the model can learn it."""
        earlier = self._learned.get("labels", [])
        if len(given) != images:
            raise InputError(f"labels: the {images} images need a label each; got {len(given)}")
        if not any(all(isinstance(label, kind) for label in earlier + given) for kind in (str, int | float)):
            raise InputError("labels: should be all text or all numbers, like those that it has learned")
        known = list(dict.fromkeys(earlier + sorted(given)))
        advice = "To add any classes, train with `labels: growing`."
        if self._fixed_ways and len(known) != (ways := self.config.ways):
            raise InputError(f"labels: all tasks share this model's {ways} ways; got {len(known)}. {advice}")
        if self._transductive and len({*given}) == 1:
            raise InputError(f"labels: this model's batch norm needs several classes at a time. {advice}")
        return known

    @contextmanager
    def _inner(self, task: int) -> Iterator[InnerLearner]:
        """Give the inner learner with the weights as they stand."""
        with self._network.using(self._phi(), generator("inner", "model", task)) as inner:
            yield inner

    def _phi(self) -> Tensor:
        if self.statistics is not None and isinstance(conv := self._network.backbone, ConvTrunk):
            conv.stats = self.statistics
        return torch.cat([self._trunk.of_module().weights, self.head]) if self._trunk else self.head

    def _embed(self, images: Tensor) -> Tensor:
        if self._channels == 1 and images.shape[1] > 1:  # It was trained on grey images.
            images = (images * images.new_tensor(LUMA)[:, None, None]).sum(1, keepdim=True)
        return self._network.embedder.embed(images, self._phi()[: len(self._network.backbone.weights)])

    def _inputs(self, images: Tensor) -> Tensor:
        if self._network.inner.adapts_backbone:
            return images
        return torch.cat([self._embed(part) for part in self._batches(images)])

    def _predict(self, state: Any, images: Tensor, labels: int) -> Tensor:
        return torch.cat(
            [self._network.predict(state, self._inputs(x), labels) for x in self._batches(images)]
        )

    def _logits(self, episode: Episodes) -> Tensor:
        with self._inner(0) as inner:
            state = inner.learn(inner.start(), self._inputs(episode.support[0]), episode.support_labels)
            return self._predict(state, episode.query[0], len(episode.shots))

    def _evaluation_episodes(self, sampler: Sampler, split: str) -> Iterable[NDArray[np.int64]]:
        for run in range(self.config.eval_runs):
            index = evaluation_sequence(self.config, sampler, split, run)
            yield np.concatenate(index) if self.config.growing else index[0]

    @property
    def _transductive(self) -> bool:
        return self._network.embedder.transductive


def _inner_buffers(model: TasksModel, prefix: str) -> dict[str, Tensor]:
    """Return the inner learner's tensors that are no part of `head`."""
    tensors = dense_tensors(model._network.inner)
    return {f"{prefix}inner.{name}": x for name, x in tensors.items() if not x.requires_grad}


def _save_learned(model: TasksModel, saved: dict[str, Any], prefix: str, *_: Any) -> None:
    saved |= _inner_buffers(model, prefix)
    if model._learned:
        saved[f"{prefix}learned"] = model._learned


def _load_learned(model: TasksModel, saved: dict[str, Any], prefix: str, *_: Any) -> None:
    for name, buffer in _inner_buffers(model, prefix).items():
        buffer.copy_(saved.pop(name, buffer))
    model._learned = copy.deepcopy(saved.pop(f"{prefix}learned", {}))

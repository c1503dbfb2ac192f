"""What an inner learner is: a state that learns one task after another, and classifies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from seqml.config import fields
from seqml.deferred import torch
from seqml.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from seqml.networks.embedder import Embedder


@dataclass
class Context:
    """What the protocol tells an inner learner. It holds no key that only scoring needs."""

    options: Any
    embedder: Embedder
    ways: int
    growing: bool
    rng: np.random.Generator
    second_order: bool = False
    rate_scale: float = 1.0


class InnerLearner(ABC):
    """Whatever a sequence changes is in the state. The parameters among its attributes are meta-learned."""

    Options: ClassVar[type[fields.Options]] = fields.Options
    adapts_backbone = False
    """Whether `inputs` are images. Otherwise they have been through the backbone, once each."""
    SAVED_APART = ("_context",)

    def __init__(self, context: Context) -> None:
        self._context = context

    # What an inner learner may override.

    def setup(self) -> None:  # noqa: B027
        """Create the parameters."""

    @abstractmethod
    def start(self) -> Any:
        """Return the state before the first task."""

    @abstractmethod
    def learn(self, state: Any, inputs: Tensor, labels: Tensor) -> Any:
        """Return the state after one more task, whose support set this is."""

    @abstractmethod
    def predict(self, state: Any, inputs: Tensor) -> Tensor:
        """Return the logits, (inputs, labels so far)."""

    # What an inner learner may use.

    def embed(self, inputs: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the backbone's output, (inputs, size). `weights` stands in for `backbone_weights`."""
        if self.adapts_backbone:
            return self._context.embedder.embed(inputs, weights)
        if weights is not None:
            raise InputError("inner: to embed with other weights, set adapts_backbone = True on the class")
        return inputs

    def zeros(self, *shape: int) -> Tensor:
        """Return zeros of the embeddings' device and dtype."""
        return self.backbone_weights.new_zeros(shape)

    @property
    def backbone_weights(self) -> Tensor:
        """The meta-learned weights of the backbone, as one vector."""
        return self._context.embedder.backbone.weights

    @property
    def size(self) -> int:
        """The length of an embedding."""
        return self._context.embedder.size

    @property
    def ways(self) -> int:
        """The classes in a training task."""
        return self._context.ways

    @property
    def options(self) -> Any:
        return self._context.options

    @property
    def growing(self) -> bool:
        """Whether each class has a label of its own."""
        return self._context.growing

    @property
    def rng(self) -> np.random.Generator:
        return self._context.rng

    @property
    def second_order(self) -> bool:
        """Whether the gradients of an inner loop should keep their graph."""
        return self._context.second_order


def padded(rows: Tensor, count: int) -> Tensor:
    """Return the tensor with zeros after its rows, up to that many."""
    if count <= len(rows):
        return rows
    return torch.cat([rows, rows.new_zeros(count - len(rows), *rows.shape[1:])])

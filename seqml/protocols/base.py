"""What a protocol is: an experiment that trains step by step, and is then scored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from seqml.config.fields import Options

if TYPE_CHECKING:
    import torch


class ProtocolOptions(Options):
    """A protocol's settings: each field is a trial key."""


class Protocol(ABC):
    """Every attribute that a protocol sets is its state, and is checkpointed."""

    Options: ClassVar[type[ProtocolOptions]] = ProtocolOptions
    lower_is_better: ClassVar[Sequence[str]] = ()
    """The metrics that a search minimises, and in which the least is the best."""

    def __init__(self, options: Any, seed: int, device: torch.device) -> None:
        self.options, self.seed, self.device = options, seed, device
        self.steps_done = 0

    def setup(self) -> None:  # noqa: B027
        """Create the state, before any training. The global generators are seeded."""

    @abstractmethod
    def steps(self) -> int:
        """Return how many steps the training has."""

    @abstractmethod
    def step(self) -> Any:
        """Take a training step, and return the loss to log."""

    @abstractmethod
    def score(self, split: str) -> Mapping[str, Any]:
        """Return the metrics on "val" or "test" by name. The first leads the tables."""

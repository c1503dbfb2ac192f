"""What a continual method is. Left as it stands, `Method` trains on each domain with no protection."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from seqml.adam import adam_direction
from seqml.deferred import torch
from seqml.fields import Settings

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.config import DomainsConfig
    from seqml.data.episodes import Episodes, Sampler
    from seqml.learners.base import Learner
    from seqml.methods.memory import Memory
    from seqml.networks.trunk_heads import TrunkHeads
    from seqml.rng import Streams


class MethodOptions(Settings):
    """A method's own settings: a field `x` is the key `method.x`."""

    @classmethod
    def defaults(cls, config: DomainsConfig) -> dict[str, Any]:
        """Defaults that depend on the trial's other settings."""
        return {}

    def check(self, config: DomainsConfig) -> None:
        """Raise InputError if these options do not suit the trial's other settings."""


@dataclass(frozen=True)
class Context:
    """What the protocol lends to a method. The protocol saves whatever changes in it."""

    config: DomainsConfig
    learner: Learner
    samplers: Sequence[Sampler]
    memory: Memory
    streams: Streams
    alive: Callable[[], None]
    """Says that the trial is not stalled."""


class Method:
    """Trains a network on one domain after another.

    Every attribute that a method sets is its state, and is checkpointed: keep them to tensors, arrays,
    numbers, strings, and lists and dicts of those.
    """

    Options: ClassVar[type[MethodOptions]] = MethodOptions
    ordered: ClassVar[bool] = True
    """False for a method that sees all domains at once: it has one stage, and the order does not apply."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.domain = 0
        self.steps_done = 0
        self.moments: dict[str, dict[str, Tensor]] = {}
        self.setup()

    # What a method may override.

    def setup(self) -> None:
        """Create the method's state, before any training."""

    def begin_domain(self) -> None:
        """Called before the first step on `self.domain`, once Adam's moments have been reset."""

    def steps(self) -> int:
        """How many steps `self.domain` gets."""
        return self.config.steps

    def step(self) -> Tensor:
        """Train on one meta-batch, and return the loss to log."""
        loss = self.loss(self.sample())
        trunk_gradient, head_gradient = self.gradients(loss, self.trunk, self.head)
        self.update_trunk(trunk_gradient)
        self.descend("head", self.head, head_gradient)
        return loss

    def loss(self, batch: Episodes) -> Tensor:
        return self.learner.loss(batch)

    def update_trunk(self, gradient: Tensor) -> None:
        self.descend("trunk", self.trunk, gradient)

    def end_domain(self) -> None:
        """Called after the last step on `self.domain`, before the network is scored."""

    def scoring(self, domain: int) -> tuple[int, Tensor | None]:
        """Whose head scores `domain`, and the gates, (depth, filters), on the trunk's outputs, if any."""
        return domain, None

    def report(self) -> dict[str, Tensor]:
        """Values to log beside the loss in the training curves. A key may be left out at any point."""
        return {}

    # What a method may use.

    @property
    def config(self) -> DomainsConfig:
        return self.context.config

    @property
    def options(self) -> Any:
        return self.context.config.options

    @property
    def learner(self) -> Learner:
        return self.context.learner

    @property
    def memory(self) -> Memory:
        return self.context.memory

    @property
    def network(self) -> TrunkHeads:
        return self.context.learner.network

    @property
    def trunk(self) -> Tensor:
        """The shared layers' weights, as one vector."""
        return self.network.trunk

    @property
    def head(self) -> Tensor:
        """The current domain's head, as one vector."""
        return self.network.head(self.domain)

    def sample(
        self, count: int | None = None, domain: int | None = None, stream: str = "episodes"
    ) -> Episodes:
        """Training episodes: a meta-batch of the current domain, unless told otherwise.

        Draw extra episodes from the stream "method", which leaves those that all methods share as they are.
        """
        if stream != "episodes":  # Hundreds may be worked through between two steps, as by EWC.
            self.context.alive()
        domain = self.domain if domain is None else domain
        sampler = self.context.samplers[domain]
        index = self.draw(lambda rng: sampler.indices(rng, count or self.config.meta_batch), stream)
        return sampler.episodes(index, domain)

    def draw(self, make: Callable[[Any], Any], stream: str = "method") -> Tensor:
        """`make(rng)`, from a seeded NumPy generator, as a tensor on the trial's device."""
        return self.context.streams.draw(stream, make)

    def gradients(self, loss: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        return torch.autograd.grad(loss, weights)

    def direction(self, name: str, gradient: Tensor) -> Tensor:
        """Advance the Adam moments kept under `name`, and return the step for a rate of 1."""
        return adam_direction(self.moments.setdefault(name, {}), gradient)

    def descend(
        self, name: str, weights: Tensor, gradient: Tensor, rate: Tensor | float | None = None
    ) -> None:
        """One Adam step, in place, at `lr` or at `rate`, which may hold a rate for each weight."""
        weights.detach().sub_(self.direction(name, gradient) * (self.config.lr if rate is None else rate))

"""What a continual method is. Left as it stands, `Method` trains on each domain with no protection."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from seqml.config.fields import Options
from seqml.errors import InputError
from seqml.learners.snapshot import Snapshot
from seqml.optim import adam_direction, decayed, rate_factor

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.config.few_shot import LearningConfig
    from seqml.data.episodes import Episodes, Sampler
    from seqml.learners.base import Learner
    from seqml.methods.memory import Memory
    from seqml.methods.own_parameters import OwnParameters
    from seqml.methods.routing import NearestMean
    from seqml.networks.trunk_heads import TrunkHeads
    from seqml.rng import Streams


class MethodOptions(Options):
    """A method's own settings: a field `x` is the key `method.x`."""


@dataclass
class Context:
    """What the protocol lends to a method. The protocol saves whatever changes in it."""

    config: LearningConfig
    learner: Learner
    samplers: Sequence[Sampler]
    memory: Memory
    streams: Streams
    alive: Callable[[], None]
    """Says that the trial is not stalled."""
    augment: Callable[[Episodes, str], Episodes]
    scheduled: bool = False
    """Whether the schedule and the decay have reached the trunk, or the method has asked for the schedule."""
    revisited: set[int] = field(default_factory=set)
    """The domains that the method has sampled out of their turn."""
    own_parameters: OwnParameters | None = None
    """For a user's method."""
    trained_on: list[Tensor] = field(default_factory=list)
    """The indices of the current domain's episodes that this step has drawn."""
    nearest_domain: NearestMean | None = None


class Method:
    """Trains a network on one domain after another.

    Every attribute that a method sets is its state, and is checkpointed.
    """

    Options: ClassVar[type[MethodOptions]] = MethodOptions
    ordered: ClassVar[bool] = True
    """False for a method that sees all domains at once: it has one stage, and the order does not apply."""
    shares_beginnings: ClassVar[bool] = False
    """True if it never looks at later domains, their heads or their number. No subclass inherits it."""
    counts_domains: ClassVar[bool] = False
    """With `shares_beginnings`: the number of domains does matter to it. A subclass inherits this limit."""
    task_free: ClassVar[bool] = False
    """True if it works without being told when a domain ends. No subclass inherits it."""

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
        return self.config.steps_of(self.config.domains[self.domain])

    def step(self) -> Tensor:
        """Train on one meta-batch, and return the loss to log."""
        parameters = self.context.own_parameters
        before = parameters.values() if parameters else {}
        loss = self.loss(self.sample())
        extra = parameters.to_train(loss) if parameters else {}
        trunk_gradient, head_gradient, *others = self.gradients(loss, self.trunk, self.head, *extra.values())
        self.update_trunk(trunk_gradient)
        self.descend("head", self.head, head_gradient)
        for (name, weights), gradient in zip(extra.items(), others, strict=True):
            if weights.equal(before.get(id(weights), weights)):  # Otherwise the method has moved it itself.
                self.descend(name, weights, self._decayed(gradient, weights))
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

    def scored_by(self, domain: int) -> Snapshot | None:
        """The snapshot that scores `domain`, now and as a stored model, in place of the present network."""
        return None

    def route(self, support: Tensor) -> int:
        """Return the domain so far that scores an episode with this support set, (items, ...)."""
        if not self.context.nearest_domain:
            raise InputError("method: the default route() needs `test_domain: hidden` and known boundaries")
        return self.context.nearest_domain(support, self.domain + 1)

    def report(self) -> dict[str, Tensor]:
        """Values to log beside the loss in the training curves. A key may be left out at any point."""
        return {}

    def metrics(self) -> dict[str, Any]:
        """Final figures of its own, each a column of the tables. Called once, after the last domain."""
        return {}

    # What a method may use.

    @property
    def config(self) -> LearningConfig:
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
        self.context.revisited |= {domain % len(self.context.samplers)} - {self.domain}
        index = self.draw(lambda rng: sampler.indices(rng, count or self.config.meta_batch), stream)
        if stream == "episodes" and domain == self.domain:
            self.context.trained_on.append(index)
        return self.context.augment(sampler.episodes(index, domain), stream)

    def logits(self, batch: Episodes, domain: int | None = None, track: bool = True) -> Tensor:
        """(episodes, ways * queries, ways), through the batch's own head or that of `domain`."""
        return self.learner.head_logits(*self.learner.through_head(batch, domain, track))

    def embeddings(self, batch: Episodes, domain: int | None = None, track: bool = True) -> Episodes:
        """The same episodes, with (episodes, images, size) in place of their images."""
        return self.learner.embed(*self.learner.through_head(batch, domain, track))

    def snapshot(self) -> Snapshot:
        """A frozen copy of the network, with `logits` and `embeddings` of its own."""
        return Snapshot(self.learner, self.domain, self.network.tensors())

    def draw(self, make: Callable[[Any], Any], stream: str = "method") -> Tensor:
        """`make(rng)`, from a seeded NumPy generator, as a tensor on the trial's device."""
        return self.context.streams.draw(stream, make)

    def gradients(self, loss: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        if self.context.own_parameters:
            self.context.own_parameters.watch(loss, weights)
        return self.network.backbone.gradients(loss, weights)

    def schedule(self) -> float:
        """What the setting `schedule` multiplies every rate by at this step."""
        self.context.scheduled = True
        return rate_factor(self.config.schedule, self.steps_done, self.steps())

    def direction(self, name: str, gradient: Tensor) -> Tensor:
        """Advance the Adam moments kept under `name`, and return the step for a rate of 1.

        It includes the schedule and, under the names "trunk" and "head", the weight decay.
        """
        gradient = self._decayed(gradient, {"trunk": self.trunk, "head": self.head}.get(name))
        # Under another name, a step for the trunk still follows the schedule.
        self.context.scheduled |= gradient.shape == self.trunk.shape and not self.config.weight_decay
        step = self._optimise(name, gradient)
        factor = rate_factor(self.config.schedule, self.steps_done, self.steps())
        return step if factor == 1 else step * factor

    def descend(
        self, name: str, weights: Tensor, gradient: Tensor, rate: Tensor | float | None = None
    ) -> None:
        """One Adam step, in place, at `lr` or at `rate`, which may hold a rate for each weight."""
        if name not in ("trunk", "head") and any(weights is vector for vector in self.network.trained()):
            gradient = self._decayed(gradient, weights)
        weights.detach().sub_(self.direction(name, gradient) * (self.config.lr if rate is None else rate))

    def _optimise(self, name: str, gradient: Tensor) -> Tensor:
        return adam_direction(self.moments.setdefault(name, {}), gradient)

    def _decayed(self, gradient: Tensor, weights: Tensor | None) -> Tensor:
        self.context.scheduled |= weights is self.trunk
        return gradient if weights is None else decayed(gradient, weights, self.config.weight_decay)

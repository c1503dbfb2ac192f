"""Meta-experience replay: Reptile steps over short runs of current and remembered episodes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from seqml.config.fields import NonNegative, Size
from seqml.methods.base import Method
from seqml.methods.memory import MemoryOptions, replay_loss

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.learners.snapshot import Snapshot


class MER(Method):
    shares_beginnings = True
    task_free = True

    class Options(MemoryOptions):
        beta: NonNegative = 0.03
        gamma: NonNegative = 1.0
        rounds: Size = 5
        optimizer: Literal["adam", "sgd"] = "adam"

    def step(self) -> Tensor:
        batch, options = self.sample(), self.options
        total, theta_0 = self.trunk.new_zeros(()), self.snapshot()
        for _ in range(options.rounds):
            theta_1 = self.snapshot()
            for episode in range(len(batch)):
                loss = self.loss(batch.pick(episode))
                self.learn(loss, head=True)
                total += loss.detach()
            if self.memory.domains(self.domain):
                self.learn(replay_loss(self, 1), head=self.network.shared_head)
            self.pull_back(theta_1, options.beta)
        self.pull_back(theta_0, options.gamma)
        return total / (options.rounds * len(batch))

    def learn(self, loss: Tensor, head: bool) -> None:
        weights = {"trunk": self.trunk, "head": self.head} if head else {"trunk": self.trunk}
        for name, gradient in zip(weights, self.gradients(loss, *weights.values()), strict=True):
            self.descend(name, weights[name], gradient)

    def _optimise(self, name: str, gradient: Tensor) -> Tensor:
        return gradient if self.options.optimizer == "sgd" else super()._optimise(name, gradient)

    def pull_back(self, start: Snapshot, share: float) -> None:
        """theta = start + share * (theta - start), for weights and running statistics, not Adam's moments."""
        now = self.network.tensors()
        for name, old in start.tensors.items():
            theta = now[name]
            if theta.is_floating_point():
                theta.copy_(old.lerp(theta, share).where(old.isfinite(), theta))

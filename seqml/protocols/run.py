"""What the protocols share: a run that advances in small pieces, and its training log."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from seqml.data.episodes import labels
from seqml.oldconfig import Config
from seqml.protocols.curves import append


class Diverged(Exception):
    """A loss, a weight or a prediction is no longer finite."""


class Position(NamedTuple):
    stage: int
    steps: int
    trained: bool
    """Whether the stage has had all its steps."""


class Run(Protocol):
    """A trial in progress. Between two calls of `advance`, `state()` is all that a new run needs to go on."""

    log: "TrainingLog"

    @property
    def config(self) -> Config: ...

    @property
    def fraction(self) -> float:
        """Roughly what share of the work is done."""

    @property
    def finished(self) -> bool: ...

    def advance(self) -> None:
        """Do one training step, or one piece of the evaluation."""

    def rehearse(self) -> None:
        """Do one training step and one pass of the scoring, after which the run is of no use."""

    def scores(self) -> dict[str, Any]: ...

    def figures(self) -> dict[str, float | None]:
        """A method's own."""

    def weights(self) -> dict[str, Tensor]: ...

    def state(self) -> dict[str, Any]: ...

    def load(self, state: dict[str, Any]) -> None: ...

    @property
    def position(self) -> Position | None:
        """None outside the stages of its training."""

    def watched(self) -> list[Tensor]:
        """The tensors that must stay finite."""

    def stage_state(self) -> dict[str, Any]:
        """What another trial needs, to go on from this position."""

    def load_stage(self, number: int, state: dict[str, Any]) -> None:
        """Move on to that state of the stage of this number. The scores of all earlier ones are known."""


class TrainingLog:
    """Mean losses over short windows. Only a window's end reads the device, and looks for divergence."""

    def __init__(self, like: Tensor) -> None:
        self.total = like.new_zeros(())
        self.count = 0
        self.curves: dict[str, list[Any]] = {}
        self.losses: list[Tensor] | None = None
        """Each step's, while they are kept. A trial with other `steps` has other windows to make of them."""

    def add(
        self,
        loss: Tensor,
        step: int,
        steps: int,
        weights: Iterable[Tensor],
        point: Callable[[], dict[str, Any]],
    ) -> None:
        """Note the loss of the `step`-th of `steps`; at a window's end, log `point()` beside the mean."""
        self.total += loss.detach()
        self.count += 1
        if self.losses is not None:
            self.losses.append(loss.detach().reshape(1).clone())
        if step < steps and self.count < min(max(steps // 100, 5), 50):
            return
        where = point()
        if not all(torch.isfinite(tensor).all() for tensor in (self.total, *weights)):
            place = f" of domain {where['domain'] + 1}" if "domain" in where else ""
            raise Diverged(f"the loss or the weights were no longer finite by step {step}{place}")
        append(self.curves, {"step": step, "loss": (self.total / self.count).item()} | where)
        self.total.zero_()
        self.count = 0
        self.losses = self.losses and [torch.cat(self.losses)]

    def replay(self, losses: list[Tensor], steps: int, point: Callable[[], dict[str, Any]]) -> int:
        """Begin anew with another log's `losses`, and say how many they are."""
        self.count, self.curves, self.losses, each = 0, {}, None, torch.cat(losses)
        self.total.zero_()
        for step, loss in enumerate(each, 1):
            self.add(loss, step, steps, (), point)
        self.losses = [each]
        return len(each)


def correct(logits: Tensor) -> Tensor:
    """How many queries are right, for logits (..., queries, ways) whose queries come class by class.

    NaN where a logit is not finite, which an argmax would pass off as chance.
    """
    queries, ways = logits.shape[-2:]
    right = (logits.argmax(-1) == labels(queries, ways, logits.device)).sum(-1, dtype=torch.float64)
    return right.where(logits.isfinite().flatten(-2).all(-1), torch.nan)

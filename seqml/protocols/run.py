"""What the protocols share: a run that advances in small pieces, and its training log."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import torch
from torch import Tensor

from seqml.config import Config
from seqml.data.dataset import Dataset
from seqml.data.episodes import labels
from seqml.protocols.curves import append


def scored(datasets: Iterable[Dataset]) -> dict[str, str]:
    """The prefix of each split's scores. Validation figures need every data set to have such classes."""
    return {"test": ""} | ({"val": "val_"} if all(dataset.validates for dataset in datasets) else {})


class Diverged(Exception):
    """A loss, a weight or a prediction is no longer finite."""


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

    def scores(self) -> dict[str, Any]: ...

    def figures(self) -> dict[str, float | None]:
        """A method's own."""

    def weights(self) -> dict[str, Tensor]: ...

    def state(self) -> dict[str, Any]: ...

    def load(self, state: dict[str, Any]) -> None: ...


class TrainingLog:
    """Mean losses over short windows. Only a window's end reads the device, and looks for divergence."""

    def __init__(self, like: Tensor) -> None:
        self.total = like.new_zeros(())
        self.count = 0
        self.curves: dict[str, list[Any]] = {}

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
        if step < steps and self.count < min(max(steps // 100, 5), 50):
            return
        where = point()
        if not all(torch.isfinite(tensor).all() for tensor in (self.total, *weights)):
            place = f" of domain {where['domain'] + 1}" if "domain" in where else ""
            raise Diverged(f"the loss or the weights were no longer finite by step {step}{place}")
        append(self.curves, {"step": step, "loss": (self.total / self.count).item()} | where)
        self.total.zero_()
        self.count = 0


def correct(logits: Tensor) -> Tensor:
    """How many queries are right, for logits (..., queries, ways) whose queries come class by class.

    NaN where a logit is not finite, which an argmax would pass off as chance.
    """
    queries, ways = logits.shape[-2:]
    right = (logits.argmax(-1) == labels(queries, ways, logits.device)).sum(-1, dtype=torch.float64)
    return right.where(logits.isfinite().flatten(-2).all(-1), torch.nan)

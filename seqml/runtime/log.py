"""The training curves: mean losses over short windows. Only a window's end reads the device."""

import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from seqml.errors import Diverged

POINTS_AT_ONCE = 100
"""The curves are saved in pieces of so many points, so that a stage shares them with those before it."""


def window(steps: int) -> int:
    """Return how many of a stage's steps make one point of the curves."""
    return min(max(steps // 100, 5), 50)


class TrainingLog:
    def __init__(self, report: Callable[[], dict[str, Any]], watched: Callable[[], list[Tensor]]) -> None:
        self._report, self._watched = report, watched
        self.curves: dict[str, list[Any]] = {}
        self._total: Tensor | float = 0.0
        self._count = 0
        self.losses: list[Tensor] | None = None
        """Each step's, in an extensible stage. A trial with other `steps` makes other windows of them."""

    def __len__(self) -> int:
        return len(self.curves.get("step", ()))

    def add(self, loss: Tensor, step: int, steps: int) -> None:
        """Note the loss of the `step`-th of `steps`. At a window's end, check it and log a point."""
        self._total, self._count = self._total + loss.detach(), self._count + 1
        if self.losses is not None:
            self.losses.append(loss.detach().reshape(1).clone())
        if step < steps and self._count < window(steps):
            return
        report, mean = self._report(), torch.as_tensor(self._total / self._count)
        if not (mean.isfinite() and self.weights_are_finite()):
            place = f" of domain {report['domain'] + 1}" if "domain" in report else ""
            raise Diverged(f"the loss or the weights were no longer finite by step {step}{place}")
        point = {"step": step, "loss": mean.item()} | report
        self._extend({name: [value] for name, value in point.items()})
        self._total, self._count = 0.0, 0
        if self.losses:
            self.losses = [torch.cat(self.losses)]

    def weights_are_finite(self) -> bool:
        return all(tensor.isfinite().all() for tensor in self._watched())

    def _extend(self, more: dict[str, list[Any]]) -> None:
        """A curve has None wherever a point lacks its key."""
        length, added = len(self), len(more["step"])
        for name in {**self.curves, **more}:
            self.curves.setdefault(name, [None] * length).extend(more.get(name, [None] * added))

    def replay(self, steps: int) -> None:
        """Make the curves anew from `losses`, for a stage of so many steps."""
        losses, self.losses = torch.cat(self.losses or []), None
        self.curves, self._total, self._count = {}, 0.0, 0
        for step, loss in enumerate(losses, 1):
            self.add(loss, step, steps)
        self.losses = [losses]

    def state(self) -> dict[str, Any]:
        pieces = [
            {name: curve[first : first + POINTS_AT_ONCE] for name, curve in self.curves.items()}
            for first in range(0, len(self), POINTS_AT_ONCE)
        ]
        curves = [json.dumps(piece).encode() for piece in pieces]
        return {"curves": curves, "total": self._total, "count": self._count, "losses": self.losses}

    def load(self, state: dict[str, Any]) -> None:
        self._total, self._count, self.losses = state["total"], state["count"], state["losses"]
        self.curves = {}
        for piece in state["curves"]:
            self._extend(json.loads(piece))

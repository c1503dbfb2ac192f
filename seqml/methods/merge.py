"""Model merging: fine-tune on each domain in turn, and score with the merged changes from the start."""

from __future__ import annotations

from typing import Literal

from seqml.config.fields import NonNegative
from seqml.deferred import torch
from seqml.methods.base import Method, MethodOptions


class Merge(Method):
    """After domain t the trunk has the change tau_t = theta_t - theta_0. Training goes on from theta_t."""

    shares_beginnings = True

    class Options(MethodOptions):
        rule: Literal["magmax", "mean"] = "magmax"
        scale: NonNegative = 1.0

    def setup(self) -> None:
        self.start, self.tuned = self.trunk.detach().clone(), self.trunk.detach().clone()
        self.merged = torch.zeros_like(self.start)

    def begin_domain(self) -> None:
        self.trunk.detach().copy_(self.tuned)

    def end_domain(self) -> None:
        self.tuned = self.trunk.detach().clone()
        change = self.tuned - self.start
        if self.options.rule == "mean":
            self.merged = self.merged.lerp(change, 1 / (self.domain + 1))
        else:
            self.merged = change.where(change.abs() >= self.merged.abs(), self.merged)
        self.trunk.detach().copy_(self.start + self.options.scale * self.merged)

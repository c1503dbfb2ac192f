"""Model merging: fine-tune on each domain in turn, and score with the merged changes from the start."""

from __future__ import annotations

from typing import Literal

from seqml.config.fields import NonNegative
from seqml.methods.base import Method, MethodOptions


class Merge(Method):
    """Training goes on from `tuned`. `merged` is the start plus the merged changes from it."""

    shares_beginnings = True

    class Options(MethodOptions):
        rule: Literal["magmax", "mean"] = "magmax"
        scale: NonNegative = 1.0

    def setup(self) -> None:
        self.start = self.tuned = self.merged = self.trunk.detach().clone()

    def begin_domain(self) -> None:
        self.trunk.detach().copy_(self.tuned)

    def end_domain(self) -> None:
        self.tuned = self.trunk.detach().clone()
        if self.options.rule == "mean":
            self.merged = self.merged.lerp(self.tuned, 1 / (self.domain + 1))
        else:
            larger = (self.tuned - self.start).abs() >= (self.merged - self.start).abs()
            self.merged = self.tuned.where(larger, self.merged)
        self.trunk.detach().copy_(self.start.lerp(self.merged, self.options.scale))

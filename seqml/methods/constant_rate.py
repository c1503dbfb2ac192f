"""A control: after the first domain the trunk moves at one small, fixed rate."""

from __future__ import annotations

from typing import TYPE_CHECKING

from seqml.fields import NonNegative
from seqml.methods.base import Method, MethodOptions

if TYPE_CHECKING:
    from torch import Tensor


class ConstantRate(Method):
    shares_beginnings = plain_first_domain = True

    class Options(MethodOptions):
        rate: NonNegative = 1e-4

    def update_trunk(self, gradient: Tensor) -> None:
        self.descend("trunk", self.trunk, gradient, self.options.rate if self.domain > 0 else None)

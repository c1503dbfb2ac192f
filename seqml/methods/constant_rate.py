"""A control: after the first domain the trunk moves at one small, fixed rate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from seqml.config.fields import NonNegative
from seqml.methods.base import Method, MethodOptions

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.config.few_shot import LearningConfig


class ConstantRate(Method):
    shares_beginnings = True

    class Options(MethodOptions):
        rate: NonNegative = 1e-4

        @classmethod
        def defaults(cls, config: LearningConfig) -> dict[str, Any]:
            return {"rate": config.scaled_rate(cls.model_fields["rate"].default)}

    def update_trunk(self, gradient: Tensor) -> None:
        self.descend("trunk", self.trunk, gradient, self.options.rate if self.domain > 0 else None)

"""Train on the first domain, and use that network for all."""

from __future__ import annotations

from typing import TYPE_CHECKING

from seqml.methods.base import Method

if TYPE_CHECKING:
    from torch import Tensor


class FixFirst(Method):
    shares_beginnings = True

    def steps(self) -> int:
        return super().steps() if self.domain == 0 else 0

    def scoring(self, domain: int) -> tuple[int, Tensor | None]:
        return 0, None

"""GeMCL: each feature of a class is Gaussian, with a Gamma prior on its precision."""

from __future__ import annotations

from typing import TYPE_CHECKING

from seqml.config import fields
from seqml.config.fields import Positive
from seqml.deferred import torch
from seqml.inner.prototypes import Prototypes

if TYPE_CHECKING:
    from torch import Tensor

    from seqml.inner.prototypes import State

CPU_VALUES_AT_ONCE, GPU_VALUES_AT_ONCE = 2**18, 2**26


class GeMCL(Prototypes):
    """It meta-learns the logarithms of two factors, on `alpha` and on `beta`."""

    class Options(fields.Options):
        alpha: Positive = 100.0
        beta: Positive = 1000.0

    def setup(self) -> None:
        self.log_alpha, self.log_beta = torch.nn.Parameter(self.zeros()), torch.nn.Parameter(self.zeros())

    def start(self) -> State:
        return super().start() | {"squares": self.zeros(0, self.size)}

    def merged_statistics(self, before: State, h: Tensor, belongs: Tensor) -> State:
        after = super().merged_statistics(before, h, belongs)
        of_earlier = before["squares"] + before["count"] * (before["mean"] - after["mean"]).square()
        return after | {"squares": of_earlier + belongs @ (h - belongs.T @ after["mean"]).square()}

    def scores(self, state: State, h: Tensor) -> Tensor:
        """The Student-t log density: a log b - (a + 1/2) log(b + d^2/2) + lgamma(a + 1/2) - lgamma(a)."""
        a = self.options.alpha * self.log_alpha.exp() + state["count"][:, 0] / 2
        b = self.options.beta * self.log_beta.exp() + state["squares"] / 2
        gammas = (a.double() + 0.5).lgamma() - a.double().lgamma()  # They are large, and nearly equal.
        at_mean = self.size * gammas.to(a) - b.log().sum(1) / 2
        scale = (2 * b).rsqrt()
        shift = -state["mean"] * scale
        parts = h.split(max(1, (CPU_VALUES_AT_ONCE if h.is_cpu else GPU_VALUES_AT_ONCE) // b.numel()))
        tails = [shift.addcmul(part[:, None], scale).square().log1p().sum(2) for part in parts]
        return at_mean - (a + 0.5) * torch.cat(tails)

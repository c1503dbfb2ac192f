"""Ridge regression from embeddings to one-hot labels, from two running sums."""

from __future__ import annotations

from typing import TYPE_CHECKING

from seqml.config import fields
from seqml.config.fields import Positive
from seqml.deferred import torch
from seqml.inner.base import InnerLearner, padded

if TYPE_CHECKING:
    from torch import Tensor


class Ridge(InnerLearner):
    """It meta-learns the logarithms of two factors, on `ridge` and on `scale`.

    The state is H'H and Y'H, in double precision, since a long sequence conditions the first badly.
    """

    class Options(fields.Options):
        ridge: Positive = 50.0
        scale: Positive = 10.0

    def setup(self) -> None:
        self.log_ridge, self.log_scale = torch.nn.Parameter(self.zeros()), torch.nn.Parameter(self.zeros())

    def start(self) -> list[Tensor]:
        return [self.zeros(self.size, self.size).double(), self.zeros(0, self.size).double()]

    def learn(self, state: list[Tensor], inputs: Tensor, labels: Tensor) -> list[Tensor]:
        (gram, sums), h = state, self.embed(inputs).double()
        return [gram.addmm(h.T, h), padded(sums, int(labels.max()) + 1).index_add(0, labels, h)]

    def predict(self, state: list[Tensor], inputs: Tensor) -> Tensor:
        """scale h (H'H + ridge I)^-1 H'Y"""
        (gram, sums), h = state, self.embed(inputs)
        ridge, scale = self.options.ridge * self.log_ridge.exp(), self.options.scale * self.log_scale.exp()
        # Unchecked, so that a matrix that is no longer finite shows as divergence.
        weights = torch.linalg.solve_ex(gram + ridge * gram.new_ones(self.size).diag(), sums.T).result
        return scale * h @ weights.to(h)

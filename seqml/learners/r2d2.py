"""R2-D2: ridge regression from the support embeddings to their labels, solved in closed form."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from seqml.config import fields
from seqml.config.fields import Positive
from seqml.data.episodes import Episodes
from seqml.deferred import torch
from seqml.learners.base import Learner

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor


class R2D2(Learner):
    """Each head learns the logarithms of two factors, on `ridge` and on `scale`."""

    class Options(fields.Options):
        ridge: Positive = 50.0
        scale: Positive = 10.0

    def initial_weights(self, size: int, rng: np.random.Generator) -> Mapping[str, Any]:
        return {"log_ridge": 0.0, "log_scale": 0.0}

    def logits(self, embedded: Episodes) -> Tensor:
        """scale * Q X' (X X' + ridge I)^-1 Y, which inverts a matrix of images, not of features."""
        x, w = embedded.support, self.weights(embedded)
        ridge, scale = self.options.ridge * w["log_ridge"].exp(), self.options.scale * w["log_scale"].exp()
        gram = x @ x.mT + ridge * torch.eye(x.shape[1], dtype=x.dtype, device=x.device)
        # Unchecked, so that a matrix that is no longer finite shows as divergence.
        dual = torch.linalg.solve_ex(gram, embedded.support_targets().expand(len(x), -1, -1)).result
        return scale * (embedded.query @ x.mT @ dual)

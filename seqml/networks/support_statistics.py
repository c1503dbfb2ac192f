"""Batch norm that normalises an episode's queries by the statistics of its support set."""

from collections import deque
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from seqml.networks.fast.batch_norm import accurate_batch_norm
from seqml.networks.fast.folding import patch_moments

Moments = tuple[Tensor, Tensor]


def by_support(layers: Callable[[Tensor], Tensor], support: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    """Pass both through `layers`. Each batch norm of the second pass takes its statistics from the first."""
    with _Statistics() as statistics:
        first = layers(support)
        statistics.replaying = True
        return first, layers(query)


class _Statistics(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.replaying = False
        self._recorded: deque[Moments] = deque()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is patch_moments:  # They stand for the batch norm that `conv` folds into its first layer.
            return self._moments(lambda: func(*args))
        if func in (F.batch_norm, accurate_batch_norm) and kwargs["training"]:
            return self._normalised(args[0], kwargs["weight"], kwargs["bias"], kwargs["eps"])
        return func(*args, **kwargs)

    def _moments(self, measure: Callable[[], Moments]) -> Moments:
        if self.replaying:
            return self._recorded.popleft()
        self._recorded.append(measure())
        return self._recorded[-1]

    def _normalised(self, x: Tensor, scale: Tensor | None, shift: Tensor | None, epsilon: float) -> Tensor:
        h = x.movedim(1, -1).to(torch.promote_types(x.dtype, torch.float32))
        rows = h.flatten(0, -2)
        mean, variance = self._moments(lambda: (mean := rows.mean(0), (rows - mean).square().mean(0)))
        gain = (variance + epsilon).rsqrt() * (1 if scale is None else scale)
        return ((h - mean) * gain + (0 if shift is None else shift)).to(x.dtype).movedim(-1, 1)

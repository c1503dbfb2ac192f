"""A training step as a CUDA graph: recorded once, then replayed without Python or launch costs."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from seqml.devices import fast_gpu, is_gpu
from seqml.rng import Streams

Step = Callable[[], Tensor]

EAGER_STEPS = 2
"""These create the optimiser's state and let the libraries choose their kernels."""


class GraphedStep:
    """Runs a step that does the same operations each time, and changes its state only in place.

    Whatever differs between steps must come from `Streams.draw`. The graph reads each draw from a buffer,
    which is refilled before each replay from the same streams in the same order.
    """

    def __init__(self, streams: Streams, replayable: bool = True) -> None:
        """A step that is not `replayable` is simply called."""
        self._streams, self._replayable = streams, replayable
        self.reset()

    def reset(self) -> None:
        """Drop the graph, since the step or the tensors that it reads have changed."""
        self._eager = 0
        self._buffers: list[Tensor] = []
        self._draws: list[tuple[str, Callable[[Any], Any]]] = []
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, step: Step) -> Tensor:
        if not (self._replayable and is_gpu(self._streams.device) and fast_gpu()):
            return step()
        with torch.cuda.device(self._streams.device):
            if self._eager < EAGER_STEPS:
                return self._warm_up(step)
            self._graph = self._graph or self._record(step)
            for buffer, (name, make) in zip(self._buffers, self._draws, strict=True):
                buffer.copy_(self._streams.pinned(make(self._streams[name])), non_blocking=True)
            self._graph.replay()
        return self._loss

    def _warm_up(self, step: Step) -> Tensor:
        def draw(name: str, make: Callable[[Any], Any]) -> Tensor:
            self._buffers.append(self._streams.send(make(self._streams[name])))
            return self._buffers[-1]

        self._eager += 1
        self._buffers = []
        with self._streams.diverted(draw):
            return step().detach()

    def _record(self, step: Step) -> torch.cuda.CUDAGraph:
        """Recording runs no kernel and draws no number."""

        def draw(name: str, make: Callable[[Any], Any]) -> Tensor:
            self._draws.append((name, make))
            return self._buffers[len(self._draws) - 1]

        graph = torch.cuda.CUDAGraph()
        recording = torch.cuda.graph(
            graph, stream=_side_stream(self._streams.device), capture_error_mode="thread_local"
        )
        with self._streams.diverted(draw), recording:
            self._loss = step().detach()
        return graph


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for the process: cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)

"""Counts the images that go through a backbone, which is most of a trial's compute."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

WITH_GRADIENTS = 3
"""The backward pass costs about two forward passes."""


class Passes:
    """`total` is on the device, so that a replayed graph adds to it too."""

    def __init__(self, device: torch.device) -> None:
        self.total = torch.zeros((), dtype=torch.int64, device=device)
        self._depth = 0

    def add(self, images: int, output: Any) -> None:
        self.total.add_(images * (WITH_GRADIENTS if getattr(output, "requires_grad", False) else 1))

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        before = self.total.clone()
        yield
        self.total.copy_(before)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Also counts the modules that a user's method calls itself: the backbone's, or a copy of it.

        The hooks are global, since a module with hooks of its own cannot be checkpointed.
        """

        def enter(module: nn.Module, given: Any) -> None:
            self._depth += 1

        def leave(module: nn.Module, given: Any, output: Any) -> None:
            self._depth -= 1
            x = given[0] if given and not self._depth else None
            if isinstance(x, Tensor) and x.dim() == 4 and x.shape[1] == 3 and [*module.parameters()]:
                self.add(len(x), output)

        with register_module_forward_pre_hook(enter), register_module_forward_hook(leave, always_call=True):
            yield

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        """For seqml's own calls of a module, which the learner counts."""
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

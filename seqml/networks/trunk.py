"""A backbone as methods see it: one flat vector of weights, of which a module's parameters are views."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from seqml.networks.contents import is_plain
from seqml.networks.layout import Layout
from seqml.networks.norm import Norm
from seqml.networks.passes import Passes
from seqml.networks.statistics import PastStatistics


class Trunk(ABC):
    layout: Layout
    weights: Tensor
    shape: tuple[int, ...]
    """Of one image's features."""
    normalised: bool
    """Whether an image's features can depend on its batch."""
    fast_cpu: str | None
    """The vector instructions with which it takes the fast CPU paths, if any. They round differently."""
    frozen = False
    held: Set[nn.Module] = frozenset()
    """The layers that stay in evaluation mode."""
    domain = 0
    """The domain that is being learned."""
    past: PastStatistics | None = None
    """Those of the domains before it. On `conv`, the trunk's statistics are shared."""
    parameters: tuple[nn.Parameter, ...] = ()
    """The module's views of `weights`, once there is a module."""
    _flat_only = False

    @property
    @abstractmethod
    def module(self) -> nn.Module: ...

    @abstractmethod
    def features(
        self,
        images: Tensor,
        norm: Norm,
        batches: int = 1,
        trunk: Tensor | None = None,
        gates: Tensor | None = None,
        domain: int | Tensor | None = None,
    ) -> Tensor:
        """The output for `images`, (n, 3, H, W), which make up `batches` equal batch-norm batches.

        `trunk` stands in for `weights`; `gates`, (depth, filters), scale each layer's output; `domain`
        chooses the running statistics, which by default are the current domain's.
        """

    def check_trainable(self) -> None:  # noqa: B027
        """Refuse a user's module that would not train. A stored one is loaded all the same."""

    def set_modes(self, norm: Norm) -> None:
        """Put each layer of the module into the mode that such a pass needs."""
        self.module.train(norm.trains)
        for layer in self.module.modules():
            if layer in self.held:
                layer.training = False
            elif norm is Norm.TRANSDUCTIVE and isinstance(layer, _BatchNorm):
                layer.training = True

    def begin_domain(self, domain: int) -> None:
        """Keep the last domain's statistics, from which this one's start."""
        self.domain = domain

    @abstractmethod
    def buffers(self) -> dict[str, Tensor]:
        """Return what training changes beside `weights`."""

    def constants(self) -> dict[str, Tensor]:
        """Return the frozen tensors. A trial's state leaves them out, since building it gives them again."""
        return {}

    def frozen_weights(self) -> dict[str, Tensor]:
        """Return the constants that a model needs from the store, by their names in a network."""
        return {f"trunk.{name}": constant for name, constant in self.constants().items()}

    def without_frozen(self, named: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return a network's named tensors without the constants."""
        constants = {f"trunk.{name}" for name in self.constants()}
        return {name: tensor for name, tensor in named.items() if name not in constants}

    def layers_and_weights(self) -> dict[str, Any]:
        """Return by name what a user's code can reach and change: the module's layers and parameters."""
        layers = {f"layer {path}": layer for path, layer in self.module.named_modules()}
        parameters = {f"parameter {path}": parameter for path, parameter in self.module.named_parameters()}
        return {**layers, **parameters, "trunk": self.weights}

    def tensors(self) -> dict[str, Tensor]:
        """Return all that training has changed by name, to be changed in place."""
        buffers = {f"trunk.{name}": buffer for name, buffer in self.buffers().items()}
        return {"trunk": self.weights.detach(), **buffers}

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        """Take over saved `tensors()`, so that what shared their memory when they were saved still does."""
        self.weights.data = tensors["trunk"]
        self._adopt(self.parameters)

    @abstractmethod
    def holding(self, tensors: Mapping[str, Tensor]) -> Self:
        """Return the same network with other `tensors()`."""

    @abstractmethod
    def of_module(self) -> Self:
        """The same network with the tensors that its module has now, if they are no longer views."""

    @abstractmethod
    def named_tensors(self, domain: int | None = None) -> dict[str, Tensor]:
        """Its weights, and that domain's statistics."""

    @cached_property
    def passes(self) -> Passes:
        """Shared with the copies that `holding` makes afterwards."""
        return Passes(self.weights.device)

    def attributes(self) -> dict[str, dict[str, Any]]:
        """Return what its layers keep outside their buffers, such as DropBlock's count of batches."""
        layers = self.module.named_modules() if self.parameters or self.frozen else ()
        return {path: {k: v for k, v in vars(layer).items() if is_plain(v)} for path, layer in layers}

    def load_attributes(self, saved: dict[str, dict[str, Any]]) -> None:
        for path, attributes in saved.items():
            vars(self.module.get_submodule(path)).update(attributes)

    def operands(self, trunk: Tensor | None) -> dict[str, Tensor]:
        return self.layout.operands(self.tied() if trunk is None else trunk)

    def tied(self) -> Tensor:
        """`weights`, such that a gradient also reaches the module's parameters: either can be optimised."""
        tied: Tensor = _Tie.apply(self, self.weights, *self.parameters) if self.parameters else self.weights
        return tied

    def gradients(self, loss: Tensor, weights: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """`torch.autograd.grad`, in which a use of the module itself counts as one of `self.weights`."""
        place = next((number for number, w in enumerate(weights) if w is self.weights), None)
        if place is None or not self.parameters:
            return torch.autograd.grad(loss, weights)
        trained = [w for w in self.parameters if w.requires_grad]
        self._flat_only = True
        try:
            raw = list(torch.autograd.grad(loss, (*weights, *trained), allow_unused=True))
        finally:
            self._flat_only = False
        gradients = [torch.zeros_like(w) if g is None else g for w, g in zip(weights, raw, strict=False)]
        direct = {id(w): g for w, g in zip(trained, raw[len(weights) :], strict=True) if g is not None}
        if direct:
            parts = [direct.get(id(w)) for w in self.parameters]
            gradients[place] = gradients[place] + _flat(parts, self.parameters)
        return tuple(gradients)

    def _adopt(self, parameters: Sequence[nn.Parameter]) -> None:
        for parameter, view in zip(
            parameters, self.layout.split(self.weights.detach()).values(), strict=False
        ):
            parameter.data = view
        self.parameters = tuple(parameters)

    @cached_property
    def layers(self) -> list[list[str]]:
        """Each kernel, with the vectors after it that have a value for each of its output channels."""
        layers: list[list[str]] = []
        shapes = self.layout.shapes
        for name, shape in shapes.items():
            if layers and shape == shapes[layers[-1][0]][:1]:
                layers[-1].append(name)
            else:
                layers.append([name])
        return layers

    def block_sums(self, vector: Tensor, blocks: int) -> Tensor:
        """Sum a vector like `weights` over blocks of each layer's output channels: (layers, blocks)."""
        parts, rows = self.layout.split(vector), []
        for names in self.layers:
            channels = self._channels(names[0])
            sums = torch.stack([parts[name].reshape(channels, -1).sum(1) for name in names]).sum(0)
            if channels % blocks:
                rows.append(torch.stack([part.sum() for part in sums.tensor_split(blocks)]))
            else:
                rows.append(sums.view(blocks, -1).sum(1))
        return torch.stack(rows) if rows else vector.new_zeros(0, blocks)

    def per_weight(self, values: Tensor) -> Tensor:
        """Spread a value for each of those blocks over the block's weights."""
        blocks = values.shape[1]
        if blocks not in self._blocks:
            self._blocks[blocks] = torch.from_numpy(self._block_numbers(blocks)).to(values.device)
        return values.flatten().index_select(0, self._blocks[blocks])

    @cached_property
    def _blocks(self) -> dict[int, Tensor]:
        return {}

    def _block_numbers(self, blocks: int) -> Any:
        """For each weight, its block's place in a flattened (layers, blocks)."""
        numbers: dict[str, Any] = {}
        for layer, names in enumerate(self.layers):
            sizes = [len(part) for part in np.array_split(np.arange(self._channels(names[0])), blocks)]
            numbers |= dict.fromkeys(names, layer * blocks + np.repeat(np.arange(blocks), sizes))
        spread = self.layout.build(
            lambda name, shape: numbers[name].reshape(shape[:1] + (1,) * (len(shape) - 1))
        )
        return spread.astype(np.int64)

    def _channels(self, name: str) -> int:
        return next(iter(self.layout.shapes[name]), 1)


class _Tie(torch.autograd.Function):
    """The identity on a trunk's weights, which hands each parameter its part of the gradient."""

    @staticmethod
    def forward(ctx: Any, trunk: Trunk, weights: Tensor, *parameters: Tensor) -> Tensor:
        ctx.trunk = trunk
        return weights.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        trunk, needed = ctx.trunk, ctx.needs_input_grad[2:]
        if trunk._flat_only and all(needed):
            return None, gradient, *[None] * len(needed)
        parts = [
            g if need else None for g, need in zip(trunk.layout.split(gradient).values(), needed, strict=True)
        ]
        return None, _flat(parts, trunk.parameters), *([None] * len(parts) if trunk._flat_only else parts)


def _flat(parts: list[Tensor | None], like: tuple[nn.Parameter, ...]) -> Tensor:
    pairs = zip(parts, like, strict=True)
    return torch.cat([w.new_zeros(w.numel()) if part is None else part.reshape(-1) for part, w in pairs])

"""Where each layer's weights lie in a flat vector."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from seqml.devices import is_gpu

if TYPE_CHECKING:
    from torch import Tensor

Shape = tuple[int, ...]
ALIGNMENT = 16
"""On a GPU, cuDNN's batch norm reads this many bytes at a time, and fails at any other address."""


def misaligned(view: Tensor) -> bool:
    return is_gpu(view.device) and bool(view.storage_offset() * view.itemsize % ALIGNMENT)


def aligned(view: Tensor) -> Tensor:
    """The view, or a copy of it at an address that every kernel accepts."""
    if not misaligned(view):
        return view
    copy = view.clone()
    if copy.requires_grad:
        copy.register_hook(_align_second_derivative)
    return copy


def _align_second_derivative(gradient: Tensor | None) -> None:
    """A part's gradient joins a flat vector, so its own gradient comes back as a view of one."""
    if gradient is not None and gradient.requires_grad:
        gradient.register_hook(lambda second: None if second is None else aligned(second))


class Layout:
    """Names such as "0.kernel", "0.bias", "0.scale" and "0.shift", each with its shape, in order."""

    def __init__(self, shapes: dict[str, Shape]) -> None:
        self.shapes = shapes
        self.sizes = [prod(shape) for shape in shapes.values()]

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        """Views of `vector`, (..., weights), by name."""
        parts = vector.split(self.sizes, dim=-1)
        return {
            name: part.view((*part.shape[:-1], *shape))
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def operands(self, vector: Tensor) -> dict[str, Tensor]:
        """The same parts to compute with: a copy stands in for a view that a kernel could not read."""
        return {name: aligned(part) for name, part in self.split(aligned(vector)).items()}

    def build(self, make: Callable[[str, Shape], NDArray[np.generic] | float]) -> NDArray[np.generic]:
        """A vector whose parts are `make(name, shape)`, broadcast to that shape."""
        parts = [np.broadcast_to(make(name, shape), shape).ravel() for name, shape in self.shapes.items()]
        return np.concatenate(parts or [np.empty(0)])

    def pytorch_defaults(self, rng: np.random.Generator) -> dict[str, NDArray[np.float64]]:
        """Kernels and biases uniform within 1 / sqrt(fan-in); scales of 1 and shifts of 0."""

        def make(name: str, shape: Shape) -> NDArray[np.float64] | float:
            layer, kind = name.split(".")
            if kind in ("scale", "shift"):
                return float(kind == "scale")
            limit = prod(self.shapes[f"{layer}.kernel"][1:]) ** -0.5
            return rng.uniform(-limit, limit, shape)

        return {name: np.broadcast_to(make(name, shape), shape) for name, shape in self.shapes.items()}

    def keras_defaults(self, rng: np.random.Generator) -> dict[str, NDArray[np.float64]]:
        """Glorot-uniform kernels, scales of 1, and zeros elsewhere."""

        def make(name: str, shape: Shape) -> NDArray[np.float64] | float:
            if not name.endswith("kernel"):
                return float(name.endswith("scale"))
            limit = np.sqrt(6 / ((shape[0] + shape[1]) * prod(shape[2:])))
            return rng.uniform(-limit, limit, shape)

        return {name: np.broadcast_to(make(name, shape), shape) for name, shape in self.shapes.items()}


def conv_layer(name: int | str, inputs: int, filters: int, normalised: bool) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {f"{name}.kernel": (filters, inputs, 3, 3), f"{name}.bias": (filters,)}
    return shapes | ({f"{name}.scale": (filters,), f"{name}.shift": (filters,)} if normalised else {})


def linear_layer(inputs: int, outputs: int) -> dict[str, Shape]:
    return {"linear.kernel": (outputs, inputs), "linear.bias": (outputs,)}

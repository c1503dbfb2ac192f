"""Where each layer's weights lie in a flat vector."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Shape = tuple[int, ...]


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


def conv_layer(name: int | str, inputs: int, filters: int, normalised: bool) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {f"{name}.kernel": (filters, inputs, 3, 3), f"{name}.bias": (filters,)}
    return shapes | ({f"{name}.scale": (filters,), f"{name}.shift": (filters,)} if normalised else {})


def linear_layer(inputs: int, outputs: int) -> dict[str, Shape]:
    return {"linear.kernel": (outputs, inputs), "linear.bias": (outputs,)}

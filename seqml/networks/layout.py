"""Where each layer's weights lie in a flat vector."""

from collections.abc import Callable
from math import prod

import numpy as np
from numpy.typing import NDArray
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
            name: part.unflatten(-1, shape)
            for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }

    def build(self, make: Callable[[str, Shape], NDArray[np.generic] | float]) -> NDArray[np.generic]:
        """A vector whose parts are `make(name, shape)`, broadcast to that shape."""
        return np.concatenate(
            [np.broadcast_to(make(name, shape), shape).ravel() for name, shape in self.shapes.items()]
        )


def conv_layer(name: int | str, inputs: int, filters: int, normalised: bool) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {f"{name}.kernel": (filters, inputs, 3, 3), f"{name}.bias": (filters,)}
    return shapes | ({f"{name}.scale": (filters,), f"{name}.shift": (filters,)} if normalised else {})


def linear_layer(inputs: int, outputs: int) -> dict[str, Shape]:
    return {"linear.kernel": (outputs, inputs), "linear.bias": (outputs,)}

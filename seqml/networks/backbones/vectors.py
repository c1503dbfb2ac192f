"""Backbones for vectors. They take an image as the vector of its pixels."""

from itertools import pairwise
from typing import Annotated

from pydantic import Field
from torch import nn

Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=2**15)], ...], Field(min_length=1, max_length=100)]


def identity() -> nn.Module:
    return nn.Flatten()


def mlp(widths: Widths = (256, 256), dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0) -> nn.Module:
    """Linear layers, with ReLU and dropout between them."""
    layers: list[nn.Module] = [nn.Flatten(), nn.LazyLinear(widths[0])]
    for inputs, width in pairwise(widths):
        layers += [nn.ReLU(), nn.Dropout(dropout), nn.Linear(inputs, width)]
    return nn.Sequential(*layers)

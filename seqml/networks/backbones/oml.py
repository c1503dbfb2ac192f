"""The network that OML's authors meta-train on Omniglot: six convolutions, without batch norm or pooling."""

from typing import Annotated

from pydantic import Field
from torch import nn

from seqml.errors import InputError

STRIDES = (2, 1, 2, 1, 2, 2)
SMALLEST_SIDE = 43


def oml(image_size: int, width: Annotated[int, Field(ge=1, le=2**13)] = 256) -> nn.Module:
    if image_size < SMALLEST_SIDE:
        raise InputError(f"image_size: {image_size} is too small for oml, which needs {SMALLEST_SIDE}")
    layers: list[nn.Module] = []
    for stride in STRIDES:
        conv = nn.Conv2d(width if layers else 3, width, 3, stride)
        nn.init.kaiming_normal_(conv.weight)
        assert conv.bias is not None
        nn.init.zeros_(conv.bias)
        layers += [conv, nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten())

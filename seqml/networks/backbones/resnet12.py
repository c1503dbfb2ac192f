"""ResNet-12, as TADAM and MetaOptNet use it, with plain dropout in place of DropBlock."""

from typing import Annotated

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from seqml.errors import InputError

Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=2**13)], ...], Field(min_length=1, max_length=10)]
SLOPE = 0.1


class Block(nn.Module):
    """Three convolutions and a projected shortcut, then ReLU and pooling."""

    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        super().__init__()

        def layer(inputs: int, size: int) -> list[nn.Module]:
            conv = nn.Conv2d(inputs, width, size, padding=size // 2, bias=False)
            nn.init.kaiming_normal_(conv.weight, SLOPE, "fan_out")
            return [conv, nn.BatchNorm2d(width)]

        def relu() -> nn.Module:
            return nn.LeakyReLU(SLOPE, inplace=True)

        self.main = nn.Sequential(*layer(inputs, 3), relu(), *layer(width, 3), relu(), *layer(width, 3))
        self.shortcut = nn.Sequential(*layer(inputs, 1))
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        # Pooling commutes with ReLU, which then touches a quarter of the values.
        return self.dropout(F.leaky_relu(F.max_pool2d(self.main(x).add_(self.shortcut(x)), 2), SLOPE))


def resnet12(
    image_size: int, widths: Widths = (64, 160, 320, 640), dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
) -> nn.Module:
    if image_size < 2 ** len(widths):
        raise InputError(
            f"image_size: {image_size} is too small for resnet12, which needs {2 ** len(widths)}"
        )
    blocks = [Block(inputs, width, dropout) for inputs, width in zip((3, *widths), widths, strict=False)]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten())

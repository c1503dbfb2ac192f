"""A backbone: any function that returns a module from images (N, 3, H, W) in [0, 1] to (N, features)."""

from torch import nn


def build(width: int = 32, dropout: float = 0.1):
    def block(inputs):
        return nn.Sequential(
            nn.Conv2d(inputs, width, 3, stride=2, padding=1), nn.BatchNorm2d(width), nn.ReLU()
        )

    return nn.Sequential(block(3), block(width), nn.Dropout(dropout), nn.AdaptiveAvgPool2d(2), nn.Flatten())

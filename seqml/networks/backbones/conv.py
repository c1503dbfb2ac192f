"""The papers' trunk as a stock module."""

from __future__ import annotations

from typing import TYPE_CHECKING

from seqml.deferred import torch

if TYPE_CHECKING:
    from torch import nn


def conv(filters: int, depth: int, normalised: bool) -> nn.Module:
    """Build the layers. Their settings are keys of the trial, and `networks/conv.py` computes them faster."""
    nn, layers = torch.nn, []
    for layer in range(depth):
        norm = [nn.BatchNorm2d(filters)] if normalised else []
        first = nn.Conv2d(filters if layer else 3, filters, 3, padding=1)
        layers.append(nn.Sequential(first, *norm, nn.ReLU(), nn.MaxPool2d(2)))
    return nn.Sequential(*layers)

"""The pretrained backbone of revision 1. Models that were stored under it compute as their trials did."""

import inspect
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from seqml.extras import require
from seqml.networks.backbones.pretrained.files import PROCESSOR, load_weights, read_json


class Unresized(nn.Module):
    """A backbone that normalises images at their size.

    It gives the pooled output, or else the class token.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, model: nn.Module, processor: dict[str, Any]) -> None:
        super().__init__()
        self.model = model
        for name, neutral in (("mean", 0.0), ("std", 1.0)):
            values = processor[f"image_{name}"] if processor.get("do_normalize", True) else neutral
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).view(-1, 1, 1))
        self.scale = 255 * (
            processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
        )
        any_size = "interpolate_pos_encoding"
        self.arguments = {any_size: True} if any_size in inspect.signature(model.forward).parameters else {}

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=(images * self.scale - self.mean) / self.std, **self.arguments)
        if (pooled := output.get("pooler_output")) is not None:
            return pooled.flatten(1)
        last = output["last_hidden_state"]
        return last[:, 0] if last.dim() == 3 else last.mean((2, 3))


def pretrained(model: Path) -> nn.Module:
    require("pretrained", "a pretrained backbone", "transformers")
    from transformers import AutoModel

    loaded, lacks_pooler = load_weights(AutoModel, model)
    if lacks_pooler:
        loaded.pooler = None
    return Unresized(getattr(loaded, "vision_model", loaded), read_json(model / PROCESSOR)).train()

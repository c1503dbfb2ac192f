"""An image or text model of the library `transformers`, from the Hugging Face hub or a folder."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from seqml.errors import InputError
from seqml.extras import require
from seqml.networks.backbones.pretrained.families import FAMILIES, pooler
from seqml.networks.backbones.pretrained.files import (
    CONFIG,
    PROCESSOR,
    find_model,
    load_weights,
    read_json,
    reads_text,
)
from seqml.networks.backbones.pretrained.preprocessing import Preprocessing, load_processor
from seqml.networks.backbones.pretrained.text import TextEncoder
from seqml.plugins.assets import FoundBy


class Pretrained(nn.Module):
    """Gives a model the images that its processor would, uncropped, and pools as its classifier does."""

    def __init__(self, model: Any, preprocessing: Preprocessing, projection: nn.Module, family: str) -> None:
        super().__init__()
        self.preprocessing, self.model, self.projection = preprocessing, model, projection
        self.family = family
        any_size = "interpolate_pos_encoding"
        self.arguments = {any_size: True} if any_size in inspect.signature(model.forward).parameters else {}

    def forward(self, images: Tensor) -> Tensor:
        pixels, config = self.preprocessing(images), self.model.config
        arguments: dict[str, Any] = dict(self.arguments)
        if self.family == "vit_mae":  # It sorts the patches by this, and would otherwise shuffle them.
            patches = pixels.shape[2] * pixels.shape[3] // config.patch_size**2
            arguments["noise"] = torch.arange(patches, device=pixels.device).expand(len(pixels), -1)
        output = self.model(pixel_values=pixels, **arguments)
        return self.projection(FAMILIES[self.family].pool(output, config))


def pretrained(
    model: Annotated[Path, FoundBy(find_model)],
    image_size: int,
    resolution: Annotated[int, Field(ge=2, le=1024)] | None = None,
    train_statistics: bool = False,
) -> nn.Module:
    require("pretrained", "a pretrained backbone", "transformers")
    if reads_text(model):
        return TextEncoder(model).train()
    family = read_json(model / CONFIG)["model_type"]
    encoder, projection = _load_encoder(model, family)
    processor = load_processor(read_json(model / PROCESSOR), family)
    preprocessing = Preprocessing(processor, image_size, resolution, _patch_size(encoder))
    module = Pretrained(encoder, preprocessing, projection, family)
    _check_size(module)
    module.train()
    preprocessing.eval()  # Its buffers are constants, which no domain needs a copy of.
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train(train_statistics)
    return module


def _load_encoder(folder: Path, family: str) -> tuple[Any, nn.Module]:
    """Return the part of the model that reads images, and the projection of its features, which CLIP has."""
    from transformers import AutoModel, CLIPVisionModelWithProjection

    projected = read_json(folder / CONFIG).get("architectures") == ["CLIPVisionModelWithProjection"]
    options = {"add_pooling_layer": True} if family == "data2vec-vision" else {}
    # Of the poolers that are used, only BEiT's can be missing: a layer norm, which starts without randomness.
    model, _ = load_weights(CLIPVisionModelWithProjection if projected else AutoModel, folder, **options)
    encoder = getattr(model, "vision_model", model)
    if FAMILIES[family].pool is not pooler:
        encoder.pooler = None
    if family == "vit_mae":
        encoder.config.mask_ratio = 0.0
    return encoder, getattr(model, "visual_projection", nn.Identity())


def _patch_size(model: nn.Module) -> int:
    """Return the side of the patches that the first layer cuts an image into, or 1 if its windows overlap."""
    first = next(layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
    return first.stride[0] if first.stride == first.kernel_size else 1


@torch.no_grad()
def _check_size(module: Pretrained) -> None:
    height, width = module.preprocessing.size
    try:
        module.eval()(torch.zeros(1, 3, height, width))
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"backbone.resolution: this {module.family} model cannot take {height} by {width} pixels. "
            "Without that option, images of any `image_size` get the size that the model's processor gives. "
            f"The model said: {error!s:.200}"
        ) from None

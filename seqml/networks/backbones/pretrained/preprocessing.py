"""Prepares images as a model's own processor does, on tensors and without its crop."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from seqml.errors import InputError
from seqml.networks.backbones.pretrained.families import FAMILIES, OWN_FUNCTION

PROCESSORS = {family.processor for family in FAMILIES.values()}
"""These resize, crop, scale and shift each channel, and may reverse the channels. They do nothing else."""
FILTERS = {
    Image.Resampling.NEAREST: "nearest-exact",
    Image.Resampling.BILINEAR: "bilinear",
    Image.Resampling.BICUBIC: "bicubic",
}


def load_processor(settings: Mapping[str, Any], family: str) -> Any:
    """Return the Pillow form of the processor that `settings` name, or else of the family's."""
    import transformers
    from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

    name = settings.get("image_processor_type") or settings.get("feature_extractor_type")
    kind = re.split("ImageProcessor|FeatureExtractor", str(name))[0] if name else FAMILIES[family].processor
    if kind not in PROCESSORS:
        raise InputError(
            f"backbone.model: seqml cannot match its image processor, {name!r:.80}. To use the model, "
            f"{OWN_FUNCTION}."
        )
    if kind == "DINOv3ViT":  # It has no Pillow form, and is ViT's with other defaults.
        kind = "ViT"
        settings = {"image_mean": IMAGENET_DEFAULT_MEAN, "image_std": IMAGENET_DEFAULT_STD, **settings}
    return getattr(transformers, f"{kind}ImageProcessorPil").from_dict(dict(settings))


class Preprocessing(nn.Module):
    """Turns images in [0, 1] into a model's `pixel_values`. Its numbers are measured on the processor.

    Images are resized to `resolution` or else to the processor's size, rounded to whole patches.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, processor: Any, image_size: int, resolution: int | None, patch: int) -> None:
        super().__init__()
        if processor.resample not in FILTERS:
            raise InputError(
                f"backbone.model: seqml cannot match its processor's resample, {processor.resample!r:.80}. "
                "It has 0 (nearest), 2 (bilinear) and 3 (bicubic)."
            )
        self.filter = FILTERS[processor.resample]
        plain = [Image.new("RGB", (image_size, image_size), colour) for colour in ("black", "white", "red")]
        pixels = torch.from_numpy(np.array(processor(plain)["pixel_values"], dtype=np.float32))
        height, width = pixels.shape[2:]
        sides = (resolution, resolution) if resolution else (height, width)
        self.size = tuple(patch * max(1, round(side / patch)) for side in sides)
        black, white, red = pixels[:, :, height // 2, width // 2, None, None]  # A crop may pad the edges.
        self.bgr = bool(red[0] == black[0])
        self.register_buffer("scale", white - black)
        self.register_buffer("shift", black.clone())

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[2:] != self.size:
            smooth = self.filter != "nearest-exact"
            exact = images.to(torch.promote_types(images.dtype, torch.float32))
            resized = F.interpolate(exact, self.size, mode=self.filter, antialias=smooth)
            # Bicubic overshoots at edges, where Pillow clips.
            images = (resized.clamp(0, 1) if self.filter == "bicubic" else resized).to(images.dtype)
        return torch.addcmul(self.shift, images.flip(1) if self.bgr else images, self.scale)

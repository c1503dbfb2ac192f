"""The families of models that are accepted, each with the features that its own classifier takes."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from seqml.errors import InputError


class Family(NamedTuple):
    pool: Callable[[Any, Any], Tensor]
    """From a model's output and its config to features, (N, size)."""
    processor: str
    """Its image processor, for a model whose files name none."""


def pooler(output: Any, config: Any) -> Tensor:
    return output.pooler_output.flatten(1)


def class_token(output: Any, config: Any) -> Tensor:
    return output.last_hidden_state[:, 0]


def token_mean(output: Any, config: Any) -> Tensor:
    return output.last_hidden_state.mean(1)


def spatial_mean(output: Any, config: Any) -> Tensor:
    return output.last_hidden_state.mean((2, 3))


def class_token_and_patch_mean(output: Any, config: Any) -> Tensor:
    tokens = output.last_hidden_state
    patches = tokens[:, 1 + getattr(config, "num_register_tokens", 0) :]
    return torch.cat([tokens[:, 0], patches.mean(1)], 1)


FAMILIES = {
    "beit": Family(pooler, "Beit"),
    "bit": Family(pooler, "Bit"),
    "clip": Family(pooler, "CLIP"),
    "clip_vision_model": Family(pooler, "CLIP"),
    "convnext": Family(pooler, "ConvNext"),
    "convnextv2": Family(pooler, "ConvNext"),
    "data2vec-vision": Family(pooler, "Beit"),
    "deit": Family(class_token, "DeiT"),
    "dinov2": Family(class_token_and_patch_mean, "Bit"),
    "dinov2_with_registers": Family(class_token_and_patch_mean, "Bit"),
    "dinov3_convnext": Family(pooler, "DINOv3ViT"),
    "dinov3_vit": Family(pooler, "DINOv3ViT"),
    "efficientnet": Family(pooler, "EfficientNet"),
    "focalnet": Family(pooler, "Bit"),
    "hiera": Family(pooler, "Bit"),
    "ijepa": Family(token_mean, "ViT"),
    "mobilenet_v1": Family(pooler, "MobileNetV1"),
    "mobilenet_v2": Family(pooler, "MobileNetV2"),
    "mobilevit": Family(pooler, "MobileViT"),
    "mobilevitv2": Family(pooler, "MobileViT"),
    "pvt": Family(class_token, "Pvt"),
    "pvt_v2": Family(spatial_mean, "Pvt"),
    "regnet": Family(pooler, "ConvNext"),
    "resnet": Family(pooler, "ConvNext"),
    "siglip": Family(pooler, "Siglip"),
    "siglip_vision_model": Family(pooler, "Siglip"),
    "swin": Family(pooler, "ViT"),
    "swinv2": Family(pooler, "ViT"),
    "vit": Family(class_token, "ViT"),
    "vit_mae": Family(class_token, "ViT"),
    "vit_msn": Family(class_token, "ViT"),
}
"""By `model_type`."""
TEXT_FAMILIES = (
    *("albert", "bert", "camembert", "deberta-v2", "distilbert"),
    *("electra", "mpnet", "roberta", "xlm-roberta"),
)
OWN_FUNCTION = "write a function that returns it, and name that as the backbone"


def check_family(config: Mapping[str, Any]) -> None:
    """Refuse a model whose config.json is of no accepted family."""
    family = config.get("model_type")
    if "pretrained_cfg" in config or family == "timm_wrapper":
        raise InputError(
            f"this is a model of timm, which `pretrained` does not take. To use it, {OWN_FUNCTION}. "
            "The module is timm.create_model(NAME, pretrained=True, num_classes=0), on images that are "
            "resized and normalised as its `pretrained_cfg` says. docs/extending.md#a-backbone has the code."
        )
    if family not in (known := [*FAMILIES, *TEXT_FAMILIES]):
        raise InputError(
            f"`pretrained` takes no model of the type {family!r:.80}, and code that comes with a model never "
            f"runs. To use it, {OWN_FUNCTION}. The types that it takes are {', '.join(known)}."
        )

"""Each accepted family, against the library's own image processor and classifier."""

import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from seqml.errors import InputError
from seqml.networks.backbones.building import build_module
from seqml.networks.backbones.pretrained.families import FAMILIES
from seqml.protocols.resolving import resolve
from tests import tiny

SIDE = 32
LAYERS = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
VIT = LAYERS | {"image_size": SIDE, "patch_size": 16}
STAGES = {"hidden_sizes": [16, 16], "depths": [1, 1]}
"""On a CPU, torch can crash in the gradient of a strided 1x1 convolution with only a few channels."""
SWIN = {"image_size": SIDE, "embed_dim": 4, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}
PVT = STAGES | {"image_size": SIDE, "num_encoder_blocks": 2, "num_attention_heads": [1, 2]}
TWO_TOWERS = {"vision_config": VIT, "text_config": LAYERS | {"vocab_size": 4}}
CHECKPOINTS = {
    "beit": ("BeitForImageClassification", VIT | {"use_relative_position_bias": True}),
    "bit": (
        "BitForImageClassification",
        {"embedding_size": 8, "hidden_sizes": [32], "depths": [1], "num_groups": 2},
    ),
    "clip": ("CLIPModel", TWO_TOWERS | {"projection_dim": 5}),
    "clip_vision_model": ("CLIPVisionModelWithProjection", VIT | {"projection_dim": 5}),
    "convnext": ("ConvNextForImageClassification", STAGES | {"num_stages": 2}),
    "convnextv2": ("ConvNextV2ForImageClassification", STAGES | {"num_stages": 2}),
    "data2vec-vision": ("Data2VecVisionForImageClassification", VIT),
    "deit": ("DeiTForImageClassification", VIT),
    "dinov2": ("Dinov2ForImageClassification", VIT),
    "dinov2_with_registers": ("Dinov2WithRegistersForImageClassification", VIT),
    "dinov3_convnext": ("DINOv3ConvNextModel", STAGES),
    "dinov3_vit": ("DINOv3ViTModel", VIT | {"num_register_tokens": 2}),
    "efficientnet": (
        "EfficientNetForImageClassification",
        {"width_coefficient": 0.025, "depth_coefficient": 0.1, "hidden_dim": 32},
    ),
    "focalnet": ("FocalNetForImageClassification", {"image_size": SIDE, "embed_dim": 4, "depths": [1, 1]}),
    "hiera": (
        "HieraForImageClassification",
        {"image_size": [SIDE, SIDE], "embed_dim": 4, "depths": [1, 1], "num_heads": [1, 2]}
        | {"num_query_pool": 1, "masked_unit_size": [4, 4], "masked_unit_attention": [True, False]},
    ),
    "ijepa": ("IJepaForImageClassification", VIT),
    "mobilenet_v1": ("MobileNetV1ForImageClassification", {"depth_multiplier": 0.02}),
    "mobilenet_v2": (
        "MobileNetV2ForImageClassification",
        {"depth_multiplier": 0.02, "finegrained_output": False},
    ),
    "mobilevit": ("MobileViTForImageClassification", {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7}),
    "mobilevitv2": (
        "MobileViTV2ForImageClassification",
        {"width_multiplier": 0.05, "n_attn_blocks": [1] * 3, "output_stride": 16},
    ),
    "pvt": ("PvtForImageClassification", PVT | {"sequence_reduction_ratios": [2, 1]}),
    "pvt_v2": ("PvtV2ForImageClassification", PVT),
    "regnet": ("RegNetForImageClassification", STAGES | {"embedding_size": 16, "groups_width": 4}),
    "resnet": ("ResNetForImageClassification", STAGES | {"embedding_size": 16, "layer_type": "basic"}),
    "siglip": ("SiglipModel", TWO_TOWERS),
    "siglip_vision_model": ("SiglipVisionModel", VIT),
    "swin": ("SwinForImageClassification", SWIN),
    "swinv2": ("Swinv2ForImageClassification", SWIN),
    "vit": ("ViTForImageClassification", VIT),
    "vit_mae": (
        "ViTMAEForPreTraining",
        VIT | {f"decoder_{name}": size for name, size in LAYERS.items()},
    ),
    "vit_msn": ("ViTMSNForImageClassification", VIT),
}
"""For each family, the class that writes its checkpoint, and tiny sizes."""
PROCESSING = {"size": SIDE, "crop_size": SIDE, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def save(folder, family, kind=None, **processing):
    """Write a random model, and return it. No weight is 0 or 1, and its statistics fit its activations."""
    usual, sizes = CHECKPOINTS[family]
    config = transformers.AutoConfig.for_model(family, **sizes)
    model = getattr(transformers, kind or usual)(config)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for layer in norms:
        layer.momentum = 1.0
    if norms:
        model(torch.randn(16, 3, SIDE, SIDE))
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSING | processing))
    return model.eval()


def backbone(folder, image_size, **options):
    trial = tiny.on({"name": "pretrained", "model": folder, **options}, tiny.DOMAINS)
    return build_module(resolve(trial | {"image_size": image_size})).eval()


def pictures(side):
    """Three images, for Pillow and as a tensor. Mid-tones keep Pillow from clipping between its passes."""
    pixels = np.random.default_rng(0).integers(40, 216, (3, side, side, 3), dtype=np.uint8)
    return [Image.fromarray(image) for image in pixels], torch.from_numpy(pixels).movedim(-1, 1) / 255


def own_pixels(folder, family, images):
    """What the model's own processor gives, without its crop."""
    if family.startswith("dinov3"):  # Its own needs torchvision.
        processor = transformers.ViTImageProcessorPil.from_pretrained(folder)
    else:
        owner = family.removesuffix("_vision_model").removesuffix("_with_registers")
        config = transformers.AutoConfig.for_model(owner)
        processor = AutoImageProcessor.from_pretrained(folder, config=config, backend="pil")
    uncropped = {"crop_pct": 1.0} if hasattr(processor, "crop_pct") else {}
    return processor(images, return_tensors="pt", **uncropped)["pixel_values"].float()


def own_features(model, pixels):
    """What the model's classifier takes or, where it has none, what it offers as an image's embedding."""
    if hasattr(model, "get_image_features"):
        return model.get_image_features(pixel_values=pixels).pooler_output
    if not hasattr(model, "classifier"):
        output = model(pixel_values=pixels)
        return output.image_embeds if "image_embeds" in output else output.pooler_output
    taken = []
    model.classifier.register_forward_pre_hook(lambda _, given: taken.append(given[0].flatten(1)))
    model(pixel_values=pixels)
    return taken[0]


def seen_by(module, images):
    """The pixels that the library's model is given, and the features that come out."""
    seen = []
    module.model.register_forward_pre_hook(lambda _, __, named: seen.append(named), with_kwargs=True)
    features = module(images)
    return seen[0]["pixel_values"], features


@pytest.mark.parametrize("family", FAMILIES)
def test_it_sees_what_its_processor_gives_and_pools_as_its_classifier_does(tmp_path, family):
    model, (images, tensor) = save(tmp_path, family), pictures(21)
    if family == "vit_mae":  # The library fine-tunes it as a ViT, which hides no patch.
        model = transformers.ViTForImageClassification.from_pretrained(tmp_path)
    module = backbone(tmp_path, 21)
    pixels, features = seen_by(module, tensor.requires_grad_())
    expected = own_pixels(tmp_path, family, images)
    # Pillow rounds to whole grey levels after each of its two passes.
    torch.testing.assert_close(pixels, expected, rtol=0, atol=float(expected.max() - expected.min()) / 120)
    tiny.close(features, own_features(model, pixels), 1e-4)
    assert (features[0] - features[1]).abs().max() > 1e-2
    assert module(tensor).equal(features)
    (slopes,) = torch.autograd.grad((features * torch.randn_like(features)).sum(), tensor)
    assert slopes.abs().sum((0, 1)).all(), "a pixel is dropped"


@pytest.mark.parametrize(
    ("family", "processing"),
    [
        ("efficientnet", {"include_top": False, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("efficientnet", {"resample": 0}),
        ("mobilevit", {"do_flip_channel_order": False}),
        ("resnet", {"feature_extractor_type": "MobileViTFeatureExtractor"}),
        (
            "vit",
            {"image_processor_type": "ViTImageProcessorFast", "do_rescale": False, "do_normalize": False},
        ),
        ("vit", {"size": {"height": 32, "width": 16}}),
        ("vit", {"do_resize": False}),
    ],
    ids=str,
)
def test_it_follows_the_processors_settings(tmp_path, family, processing):
    save(tmp_path, family, **processing)
    images, tensor = pictures(48)
    pixels, expected = seen_by(backbone(tmp_path, 48), tensor)[0], own_pixels(tmp_path, family, images)
    torch.testing.assert_close(pixels, expected, rtol=0, atol=float(expected.max() - expected.min()) / 80)


def test_the_image_is_whole_where_the_processor_would_crop_it(tmp_path):
    save(tmp_path, "dinov2", size=40)
    images, tensor = pictures(SIDE)
    processor = transformers.BitImageProcessorPil.from_pretrained(tmp_path)
    whole = processor(images, do_resize=False, return_tensors="pt")["pixel_values"]
    tiny.close(seen_by(backbone(tmp_path, SIDE), tensor)[0], whole, 1e-5)


@pytest.mark.parametrize("family", ["vit", "vit_mae", "clip", "siglip", "dinov2", "beit", "dinov3_convnext"])
def test_a_resolution_is_rounded_to_whole_patches(tmp_path, family):
    save(tmp_path, family)
    tensor = pictures(47)[1].requires_grad_()
    pixels, features = seen_by(backbone(tmp_path, 47, resolution=47), tensor)
    assert pixels.shape[2:] == (48, 48)
    (slopes,) = torch.autograd.grad((features * torch.randn_like(features)).sum(), tensor)
    assert slopes.abs().sum((0, 1)).all()


def test_a_size_that_the_model_cannot_take_is_refused(tmp_path):
    save(tmp_path, "swin")
    assert backbone(tmp_path, 12)(torch.rand(2, 3, 12, 12)).shape == (2, 8)
    with pytest.raises(InputError, match=r"backbone\.resolution: this swin .* 12 by 12 .*`image_size`"):
        backbone(tmp_path, 12, resolution=12)


@pytest.mark.parametrize(
    ("family", "saved_as", "oracle"),
    [
        ("vit", "ViTModel", "ViTForImageClassification"),
        ("beit", "BeitForMaskedImageModeling", "BeitForImageClassification"),
        ("clip_vision_model", "CLIPVisionModel", "CLIPVisionModel"),
    ],
)
def test_a_checkpoint_with_another_head_is_pooled_in_the_same_way(tmp_path, family, saved_as, oracle):
    save(tmp_path, family, saved_as)
    pixels, features = seen_by(backbone(tmp_path, SIDE), pictures(SIDE)[1])
    tiny.close(features, own_features(getattr(transformers, oracle).from_pretrained(tmp_path), pixels), 1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-4), (torch.bfloat16, 0.1)])
def test_it_resizes_in_other_precisions(tmp_path, dtype, tolerance):
    save(tmp_path, "convnext")
    module, tensor = backbone(tmp_path, 21), pictures(21)[1]
    expected, features = module(tensor), module.to(dtype)(tensor.to(dtype))
    assert features.dtype == dtype
    tiny.close(features, expected.detach(), tolerance)

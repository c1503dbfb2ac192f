"""An image model of the library `transformers`, from the Hugging Face hub or a folder."""

import inspect
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from seqml.assets import Asset, FoundBy, Lookup
from seqml.errors import InputError
from seqml.extras import require

CONFIG, PROCESSOR, INDEX = "config.json", "preprocessor_config.json", "model.safetensors.index.json"
FILES = (CONFIG, PROCESSOR, INDEX, "model*.safetensors")
UNSAFE = re.compile(r"_|auto_map|quantization_config|transformers_weights|.*_implementation")
"""These keys of a model's config can make `transformers` fetch code, or read other files."""


def find_model(spelling: str, lookup: Lookup) -> Asset:
    require("pretrained", "a pretrained backbone", "transformers")
    if folder := lookup.find(spelling):
        files = [lookup.admit(path) for pattern in FILES for path in folder.glob(pattern)]
    else:
        folder = _fetch(spelling)
        files = [path for pattern in FILES for path in folder.glob(pattern)]
    if lacking := _lacking(folder):
        raise InputError(f"{spelling} has no {lacking}")
    return Asset.of(folder, [path.name for path in files])


def _lacking(folder: Path) -> str | None:
    if not (folder / CONFIG).is_file():
        return f"{CONFIG}. Give a folder that `save_pretrained` wrote, or a model's name on the hub"
    if not any(folder.glob(FILES[-1])):
        return "model.safetensors. Weights in other forms are pickles, which can run code"
    if not (folder / PROCESSOR).is_file():
        return f"{PROCESSOR}, whose image_mean and image_std say how its images are normalised"
    return None


def _fetch(spelling: str) -> Path:
    """A copy in the hub's cache is used as it is, so that a model's update cannot change a trial's id."""
    from huggingface_hub import snapshot_download

    if not (parts := re.fullmatch(r"((?:\w[\w.-]*/)?\w[\w.-]*)(?:@([\w.-]+))?", spelling)):
        raise InputError(f"there is no folder {spelling!r:.200}")
    wanted: dict[str, Any] = {"repo_id": parts[1], "revision": parts[2], "allow_patterns": list(FILES)}
    with suppress(OSError):
        if not _lacking(folder := Path(snapshot_download(**wanted, local_files_only=True))):
            return folder
    try:
        return Path(snapshot_download(**wanted))
    except Exception as error:  # The hub's client raises its own errors, and those of its HTTP library.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{spelling!r} is no folder, and cannot be fetched from the Hugging Face hub: "
            f"{type(error).__name__}: {reason:.300}"
        ) from None


class Pretrained(nn.Module):
    """Normalises images as the model was trained, and gives its pooled output, or else its class token."""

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


def pretrained(model: Annotated[Path, FoundBy(find_model)]) -> nn.Module:
    require("pretrained", "a pretrained backbone", "transformers")
    from transformers import CONFIG_MAPPING, AutoModel, logging

    def read(name: str) -> Any:
        return json.loads((model / name).read_bytes(), object_hook=_safe if name == CONFIG else None)

    described = read(CONFIG)
    if described.get("model_type") not in CONFIG_MAPPING:
        raise InputError(
            f"backbone.model: transformers has no model of the type {described.get('model_type')!r}, and a "
            "hub's own code never runs. For a model of timm, write a function that returns it."
        )
    if (model / INDEX).exists() and not {*read(INDEX)["weight_map"].values()} <= {*_names(model)}:
        raise InputError(f"backbone.model: its {INDEX} names files that are not beside it")
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    loaded, report = AutoModel.from_pretrained(
        model,
        config=CONFIG_MAPPING[described["model_type"]].from_dict(described),
        use_safetensors=True,
        trust_remote_code=False,
        local_files_only=True,
        dtype=torch.float32,
        attn_implementation="eager",  # The fused ones have no second derivative, which MAML needs.
        output_loading_info=True,
    )
    missing = sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked"))
    if any(key.startswith("pooler.") for key in missing):
        loaded.pooler = None  # A classifier's checkpoint has none, and a random one would only blur.
    if missing := [key for key in missing if not key.startswith("pooler.")]:
        raise InputError(f"backbone.model: its weights lack {len(missing)} tensors, such as {missing[0]}")
    loaded = getattr(loaded, "vision_model", loaded)
    if "pixel_values" not in inspect.signature(loaded.forward).parameters:
        raise InputError(f"backbone.model: a {type(loaded).__name__} takes no images")
    return Pretrained(loaded, read(PROCESSOR))


def _safe(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if not UNSAFE.match(key)}


def _names(folder: Path) -> list[str]:
    return [path.name for path in folder.glob(FILES[-1])]

"""Finds a model's files, in a folder or on the Hugging Face hub, and loads them without running any code."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from seqml.errors import InputError
from seqml.extras import require
from seqml.networks.backbones.pretrained.families import TEXT_FAMILIES, check_family
from seqml.plugins.assets import Asset, Lookup

CONFIG, PROCESSOR, INDEX = "config.json", "preprocessor_config.json", "model.safetensors.index.json"
WEIGHTS = "model*.safetensors"
MODULES, POOLING, SENTENCES = "modules.json", "1_Pooling/config.json", "sentence_bert_config.json"
VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json")
IMAGE_FILES = (CONFIG, PROCESSOR, INDEX, WEIGHTS)
TEXT_FILES = (
    *(CONFIG, INDEX, WEIGHTS, MODULES, POOLING, SENTENCES, *VOCABULARIES),
    *("merges.txt", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
)
UNSAFE = re.compile(r"_|auto_map|quantization_config|transformers_weights|.*_implementation")
"""These keys of a model's config can make `transformers` fetch code, or read other files."""


def find_model(spelling: str, lookup: Lookup) -> Asset:
    require("pretrained", "a pretrained backbone", "transformers")
    local = lookup.find(spelling)
    folder = local or _fetch(spelling)
    admit = lookup.admit if local else Path
    if admit(folder / CONFIG).is_file():
        check_family(read_json(folder / CONFIG))
    if lacking := _lacking(folder):
        raise InputError(f"{spelling} has no {lacking}")
    patterns = TEXT_FILES if reads_text(folder) else IMAGE_FILES
    files = [admit(path) for pattern in patterns for path in folder.glob(pattern)]
    return Asset.of(folder, [path.relative_to(folder).as_posix() for path in files])


def reads_text(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and read_json(folder / CONFIG).get("model_type") in TEXT_FAMILIES


def read_json(path: Path) -> dict[str, Any]:
    """Return the file's settings, without the unsafe ones."""
    try:
        settings = json.loads(path.read_bytes(), object_hook=_safe)
    except ValueError as error:
        raise InputError(f"cannot read its {path.name}: {type(error).__name__}: {error}") from None
    if not isinstance(settings, dict):
        raise InputError(f"its {path.name} should hold a mapping")
    return settings


def load_weights(kind: Any, folder: Path, **options: Any) -> tuple[Any, bool]:
    """Return the model as the class `kind` loads it, and whether its files lack the pooler, as they may."""
    from transformers import CONFIG_MAPPING, logging

    if (folder / INDEX).exists():
        shards = json.loads((folder / INDEX).read_bytes())["weight_map"].values()
        if not {*shards} <= {path.name for path in folder.glob(WEIGHTS)}:
            raise InputError(f"backbone.model: its {INDEX} names files that are not beside it")
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    settings = read_json(folder / CONFIG)
    model, report = kind.from_pretrained(
        folder,
        config=CONFIG_MAPPING[settings["model_type"]].from_dict(settings),
        use_safetensors=True,
        trust_remote_code=False,
        local_files_only=True,
        dtype=torch.float32,
        attn_implementation="eager",  # The fused ones have no second derivative, which MAML needs.
        output_loading_info=True,
        **options,
    )
    missing = sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked"))
    if needed := [key for key in missing if not key.startswith("pooler.")]:
        raise InputError(f"backbone.model: its weights lack {len(needed)} tensors, such as {needed[0]}")
    return model, bool(missing)


def _lacking(folder: Path) -> str | None:
    if not (folder / CONFIG).is_file():
        return f"{CONFIG}. Give a folder that `save_pretrained` wrote, or a model's name on the hub"
    if not any(folder.glob(WEIGHTS)):
        return "model.safetensors. Weights in other forms are pickles, which can run code"
    if reads_text(folder):
        has_vocabulary = any((folder / name).is_file() for name in VOCABULARIES)
        return None if has_vocabulary else f"{VOCABULARIES[0]}. Save its tokenizer into the same folder"
    if not (folder / PROCESSOR).is_file():
        return f"{PROCESSOR}, which says how its images are normalised"
    return None


def _fetch(spelling: str) -> Path:
    """A copy in the hub's cache is used as it is, so that a model's update cannot change a trial's id."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    if not (parts := re.fullmatch(r"((?:\w[\w.-]*/)?\w[\w.-]*)(?:@([\w.-]+))?", spelling)):
        raise InputError(f"there is no folder {spelling!r:.200}")
    wanted: dict[str, Any] = {"repo_id": parts[1], "revision": parts[2], "allow_patterns": list(IMAGE_FILES)}
    folder = None
    with suppress(OSError):
        folder = Path(snapshot_download(**wanted, local_files_only=True))
    try:
        if not folder or _lacking(folder):
            folder = Path(snapshot_download(**wanted))
        if reads_text(folder):  # Another library may have left out the files that say how it pools.
            with disable_progress_bars():
                snapshot_download(repo_id=parts[1], revision=folder.name, allow_patterns=list(TEXT_FILES))
        return folder
    except Exception as error:  # The hub's client raises its own errors, and those of its HTTP library.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{spelling!r} is no folder, and cannot be fetched from the Hugging Face hub: "
            f"{type(error).__name__}: {reason:.300}"
        ) from None


def _safe(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if not UNSAFE.match(key)}

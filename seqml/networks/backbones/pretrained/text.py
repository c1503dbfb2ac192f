"""A text encoder, with its own tokenizer and pooling."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from seqml.errors import InputError
from seqml.networks.backbones.pretrained.families import OWN_FUNCTION
from seqml.networks.backbones.pretrained.files import MODULES, POOLING, SENTENCES, load_weights, read_json

TEXTS_AT_ONCE = 32
POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean": lambda tokens, mask: (tokens * mask).sum(1) / mask.sum(1),
    "cls": lambda tokens, mask: tokens[:, 0],
    "max": lambda tokens, mask: tokens.masked_fill(mask == 0, -torch.inf).amax(1),
}
"""From tokens (texts, length, size), and a mask (texts, length, 1), to features."""


class TextEncoder(nn.Module):
    """Pools as its files for sentence-transformers say. Without those it takes the mean of the tokens."""

    def __init__(self, folder: Path) -> None:
        from transformers import AutoModel, AutoTokenizer

        super().__init__()
        self.model, _ = load_weights(AutoModel, folder)
        self.model.pooler = None
        self.tokenizer: Any = AutoTokenizer.from_pretrained(
            folder, config=self.model.config, trust_remote_code=False, local_files_only=True
        )
        self.tokenizer.padding_side = "right"
        self.pooling, self.unit_length = _pooling(folder)
        settings = read_json(folder / SENTENCES) if (folder / SENTENCES).exists() else {}
        self.lower_case = bool(settings.get("do_lower_case"))
        # RoBERTa's positions begin after that of its padding.
        first = getattr(getattr(self.model, "embeddings", None), "padding_idx", -1) + 1
        longest = min(self.tokenizer.model_max_length, self.model.config.max_position_embeddings - first)
        self.longest = min(longest, settings.get("max_seq_length") or longest)

    def forward(self, texts: Sequence[str]) -> Tensor:
        """Texts of like length pass together, so that a long one does not pad all the others."""
        order = torch.tensor([len(text) for text in texts]).argsort(stable=True)
        parts = [self._encode([texts[place] for place in part]) for part in order.split(TEXTS_AT_ONCE)]
        return torch.cat(parts)[order.argsort()]

    def _encode(self, texts: Sequence[str]) -> Tensor:
        texts = [text.lower() if self.lower_case else text for text in texts]
        tokens = self.tokenizer(texts, padding=True, truncation=True, max_length=self.longest)
        ids, mask = torch.tensor([tokens["input_ids"], tokens["attention_mask"]], device=self.model.device)
        output = self.model(ids, attention_mask=mask).last_hidden_state
        features = POOLINGS[self.pooling](output, mask[..., None])
        return nn.functional.normalize(features) if self.unit_length else features


def _pooling(folder: Path) -> tuple[str, bool]:
    """Return its name, and whether the result is scaled to unit length."""
    if not (folder / MODULES).exists():
        return "mean", False
    layers = [layer["type"].rpartition(".")[2] for layer in json.loads((folder / MODULES).read_bytes())]
    settings = read_json(folder / POOLING) if (folder / POOLING).exists() else {}
    flags = [key for key, on in settings.items() if key.startswith("pooling_mode_") and on]
    mode = str(settings.get("pooling_mode", re.sub("pooling_mode_|_tokens?", "", " and ".join(flags))))
    if mode not in POOLINGS or not {*layers} <= {"Transformer", "Pooling", "Normalize"}:
        raise InputError(
            f"backbone.model: seqml cannot match its layers, {', '.join(layers):.200}, with the pooling "
            f"{mode!r:.80}. To use the model, {OWN_FUNCTION}."
        )
    return mode, "Normalize" in layers

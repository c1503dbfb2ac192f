"""A stored model: its config and its weights. This module loads torch."""

import re
import warnings
from pathlib import Path

import torch

from seqml.config.keys import flatten
from seqml.protocols.staged import ProtocolConfig
from tune.storage.migrations.checksums import InferredChecksums
from tune.storage.migrations.pretrained_revision1 import pretrained
from tune.storage.result_file import ResultFile

Weights = dict[str, torch.Tensor]


def migrate_model(
    stored: ResultFile, config: ProtocolConfig, weights: Weights, code_copy: Path | None
) -> tuple[ProtocolConfig, Weights]:
    """Return what makes today's `Model` compute as the trial did. `code_copy` holds the user's code."""
    if stored.provenance["revisions"].get("backbone pretrained") == 1:
        config = config.model_copy(update={"backbone_function": pretrained})
    if isinstance(stored.sha256, InferredChecksums):
        weights = _with_heads(stored, weights, code_copy)
    return config, weights


def _with_heads(stored: ResultFile, weights: Weights, code_copy: Path | None) -> Weights:
    """Add which head scores each domain, which the first release did not record."""
    method = flatten(stored.config).get("method")
    if method == "fixfirst":
        heads = torch.zeros(len(stored.config["domains"]), dtype=torch.int64)
        return weights | {"heads": heads}
    sources = code_copy.rglob("*.py") if code_copy else ()
    if any(re.search(rb"def scoring\b|FixFirst", path.read_bytes()) for path in sources):
        warnings.warn(
            f"{method} may score a domain with another's head: choose that one by domain=", stacklevel=5
        )
    return weights

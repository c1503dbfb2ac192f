"""What makes two trials the same trial, and two installations the same code."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

from seqml.protocols.staged import Datasets, ProtocolConfig


def trial_id(config: ProtocolConfig, seed: int, datasets: Datasets) -> str:
    """Hash the changed settings, the seed, and the content of data, code and files; never their paths."""
    return digest({"settings": config.identifying(), "seed": seed, "data": config.data_keys(datasets)})


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@cache
def code_hash() -> str:
    """A hash of the source of the `seqml` package, which is all the code of ours that a trial runs."""
    package = Path(__file__).parents[1]
    sources = {
        path.relative_to(package).as_posix(): path.read_text("utf-8") for path in package.rglob("*.py")
    }
    return digest(sources)

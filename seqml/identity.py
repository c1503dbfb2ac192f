"""What makes two trials the same trial, and two installations the same code."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from seqml.config import Config, DomainsConfig, changed
from seqml.data.dataset import Dataset


def trial_id(config: Config, seed: int, datasets: Mapping[str, Dataset]) -> str:
    """A hash of the changed settings, the seed, the data's content and a user's code; never of paths."""
    settings = {k: v for k, v in changed(config).items() if k not in ("dataset", "domains", "rotations")}
    if isinstance(config, DomainsConfig) and config.code:
        settings["method source"] = config.code.digest
    data = [[datasets[name].fingerprint, config.rotates(datasets[name])] for name in config.datasets]
    described = json.dumps({"settings": settings, "seed": seed, "data": data}, sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:16]


@cache
def code_hash() -> str:
    """A hash of the source of the `seqml` package, which is all the code of ours that a trial runs."""
    package = Path(__file__).parent
    sources = {
        path.relative_to(package).as_posix(): path.read_text("utf-8") for path in package.rglob("*.py")
    }
    return hashlib.sha256(json.dumps(sources, sort_keys=True).encode()).hexdigest()[:16]

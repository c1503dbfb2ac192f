"""What makes two trials the same trial, and two installations the same code."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from seqml.config import Config
from seqml.data.dataset import Dataset


def trial_id(config: Config, seed: int, datasets: Mapping[str, Dataset]) -> str:
    """A hash of the changed settings, the seed, and the content of data, code and files; never of paths."""
    settings = {k: v for k, v in config.changed().items() if k not in ("dataset", "domains", "rotations")}
    settings |= {"unseen": len(settings["unseen"])} if "unseen" in settings else {}
    settings |= {f"{key} source": digest for key, digest in config.supplied.sources.items()}
    settings |= config.supplied.files("digest")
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

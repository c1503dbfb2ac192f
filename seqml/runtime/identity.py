"""What makes two trials the same trial, and two installations the same code."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from seqml.data.dataset import Dataset
from seqml.oldconfig import Config


def trial_id(config: Config, seed: int, datasets: Mapping[str, Dataset]) -> str:
    """A hash of the changed settings, the seed, and the content of data, code and files; never of paths."""
    data = [data_key(config, datasets[name]) for name in config.datasets]
    return digest({"settings": identifying(config), "seed": seed, "data": data})


def identifying(config: Config) -> dict[str, Any]:
    settings = {k: v for k, v in config.changed().items() if k not in ("dataset", "domains", "rotations")}
    settings |= {"unseen": len(settings["unseen"])} if "unseen" in settings else {}
    settings |= {f"{key} source": source for key, source in config.supplied.sources.items()}
    return settings | config.supplied.files("digest")


def data_key(config: Config, dataset: Dataset) -> list[Any]:
    return [dataset.fingerprint, config.rotates(dataset)]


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

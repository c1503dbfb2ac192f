"""What a result records about where it came from."""

import json
import platform
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import seqml
from seqml.config import Config
from seqml.data.dataset import Dataset
from seqml.identity import code_hash

LIBRARIES = ("torch", "numpy", "scipy", "pillow", "ray")


def provenance(config: Config, datasets: Mapping[str, Dataset], device: str, threads: int) -> dict[str, Any]:
    """`device` is "cpu" or the GPU's model name."""
    return {
        "code": code_hash(),
        "versions": dict(_versions()),
        "commit": _commit(),
        "platform": f"{platform.system()} {platform.machine()}",
        "device": device,
        "threads": threads,
        "data": {name: datasets[name].fingerprint for name in config.datasets},
        "subsets": [name for name in config.datasets if datasets[name].subset],
    }


@cache
def _versions() -> dict[str, str]:
    versions = {"seqml": seqml.__version__, "python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions


@cache
def _commit() -> str | None:
    """The commit of the checkout that seqml runs from ("-dirty" if edited), or that pip installed it from."""
    root = Path(seqml.__file__).parent.parent
    with suppress(OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        if (root / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(
                command, cwd=root, capture_output=True, text=True, check=True
            ).stdout.strip()
        origin = json.loads(metadata.distribution("seqml").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None

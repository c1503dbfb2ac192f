"""What a result records about where it came from."""

import json
import platform
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import seqml
from seqml.data.dataset import Dataset
from seqml.devices import fast_gpu, processor
from seqml.plugins.libraries import installed_versions
from seqml.protocols.staged import ProtocolConfig
from seqml.runtime.identity import code_hash
from seqml.runtime.revisions import revisions
from seqml.runtime.seal import edits

LIBRARIES = ("torch", "numpy", "scipy", "pillow", "ray")


def provenance(
    config: ProtocolConfig, datasets: Mapping[str, Dataset], device: str, threads: int
) -> dict[str, Any]:
    """`device` is "cpu" or the GPU's model name. A trial adds "fast_cpu", once it has its network."""
    code, plugins = config.code, config.plugins
    imported = installed_versions(name for name, _ in code.libraries) if code else {}
    libraries = [*LIBRARIES, "transformers"] if config.flat().get("backbone") == "pretrained" else LIBRARIES
    libraries = [*libraries, "peft"] if config.flat().get("backbone.lora") else libraries
    return {
        "code": code_hash(),
        "revisions": revisions(config),
        "edits": edits(),
        "method_source": code.digest if code else None,
        "sources": dict(plugins.sources),
        "loaded": plugins.loaded.digest if plugins.loaded else None,
        "assets": {key: asset.digest for key, asset in plugins.assets.items()},
        "versions": _versions(*libraries) | imported,
        "commit": commit(),
        "image": image(),
        "platform": f"{platform.system()} {platform.machine()}",
        "processor": processor(),
        "device": device,
        "threads": threads,
        "fast_gpu": fast_gpu(),
        "data": {name: datasets[name].fingerprint for name in config.datasets},
        "subsets": [name for name in config.datasets if datasets[name].subset],
        "splits": {name: _split(datasets[name]) for name in config.datasets},
    }


def _split(dataset: Dataset) -> dict[str, Any]:
    return {"by": dataset.split_by, "own": dataset.own_split, "dropped": list(dataset.dropped)}


def resumed(now: dict[str, Any], before: dict[str, Any], fraction: float) -> dict[str, Any]:
    """The provenance of a trial that did `fraction` of its work under `before`, and goes on under `now`.

    `resumed` lists each break: where it was, and what was different up to it. `device` names all devices.
    """
    devices = before["device"].split(" + ")
    before = before | {"device": devices[-1]}
    if now["device"] != devices[-1]:
        devices.append(now["device"])
    different = {key: before[key] for key in now if before.get(key, now[key]) != now[key]}
    return now | {
        "device": " + ".join(devices),
        "resumed": [*before.get("resumed", []), {"at": fraction, **different}],
    }


@cache
def _versions(*libraries: str) -> dict[str, str]:
    return {"seqml": seqml.__version__, "python": platform.python_version()} | installed_versions(libraries)


@cache
def image() -> str | None:
    """The container image's identity, which docker/Dockerfile writes into the image's environment."""
    path = Path(sys.prefix, "seqml-image")
    return path.read_text().strip() if path.is_file() else None


@cache
def commit() -> str | None:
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

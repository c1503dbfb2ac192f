"""This machine and installation, as far as they can be told without torch."""

import os
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path

import psutil

import seqml
from seqml.cache_folder import cache_folder
from seqml.devices import processor
from seqml.runtime import provenance
from seqml.runtime.seal import edits

LIBRARIES = ("torch", "triton", "numpy", "scipy", "pillow", "pydantic", "ray", "optuna", "transformers")
VARIABLES = re.compile(r"SEQML_|(CUDA|HIP)_VISIBLE_DEVICES$|PYTORCH_(CUDA_)?ALLOC_CONF$|OMP_NUM_THREADS$")
SHOWN = re.compile(r"SEQML_(CACHE|DATA|FAST_GPU|OUT|SCRATCH)$|(?!SEQML_)")
"""Any other may hold a secret, as a server's address can."""


def facts(out: Path, data: Path | None) -> dict[str, Callable[[], str]]:
    return {
        "seqml": _seqml,
        "Python": lambda: f"{platform.python_version()} on {platform.platform()}",
        "Libraries": lambda: ", ".join(map(_version, LIBRARIES)),
        "Processor": _processor,
        "Memory": _memory,
        "Variables": _variables,
        "Store": partial(_folder, out),
        "Cache": lambda: _folder(cache_folder()),
        "Temporary": lambda: _folder(Path(tempfile.gettempdir())),
        "Data": lambda: _folder(data) if data else "no folder is given",
        "Driver": _driver,
    }


def _seqml() -> str:
    origin = {"commit": provenance.commit(), "image": provenance.image()}
    state = f"seqml/ is edited ({edits()})" if edits() else "seqml/ is as it was shipped"
    known = [f"{name} {value}" for name, value in origin.items() if value]
    return "\n".join(
        [", ".join([seqml.__version__, *known]), f"{state}, in {Path(seqml.__file__).parent.parent}"]
    )


def _version(library: str) -> str:
    try:
        return f"{library} {metadata.version(library)}"
    except metadata.PackageNotFoundError:
        return f"no {library}"


def _processor() -> str:
    usable = len(os.sched_getaffinity(0))
    return f"{processor()}; this process may use {usable} of {psutil.cpu_count()} CPUs"


def _memory() -> str:
    memory = psutil.virtual_memory()
    return f"{memory.available / 1e9:,.1f} of {memory.total / 1e9:,.1f} GB available"


def _variables() -> str:
    names = sorted(filter(VARIABLES.match, os.environ))
    lines = [f"{name}={os.environ[name]}" if SHOWN.match(name) else f"{name} is set" for name in names]
    return "\n".join(lines) or "none"


def _folder(path: Path) -> str:
    path = path.expanduser().absolute()
    nearest = next(folder for folder in (path, *path.parents) if folder.exists())
    notes = []
    if nearest != path:
        notes.append("not there")
    if not nearest.is_dir():
        notes.append("not a folder")
    if not os.access(nearest, os.W_OK):
        notes.append("read-only")
    return f"{path} ({', '.join([*notes, f'{shutil.disk_usage(nearest).free / 1e9:,.1f} GB free'])})"


def _driver() -> str:
    """Return the output of nvidia-smi, which lists the cards that torch cannot see, too."""
    if not shutil.which("nvidia-smi"):
        return "there is no nvidia-smi"
    query = "--query-gpu=driver_version,name,memory.total,memory.used,compute_mode"
    done = subprocess.run(["nvidia-smi", query, "--format=csv"], capture_output=True, text=True, timeout=20)
    return (done.stdout + done.stderr).strip()

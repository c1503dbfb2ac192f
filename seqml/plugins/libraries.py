"""Tells a library's files from a user's, and names the distribution that installed one."""

import os
import re
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

SITE_FOLDERS = {"site-packages", "dist-packages"}
DEPENDENCIES = ("torch", "numpy", "scipy", "PIL", "pydantic", "safetensors", "ray")
"""seqml imports these itself, so they are libraries even where they were built from source in place."""

_PYTHON = Path(sysconfig.get_path("stdlib"))
_OURS = Path(__file__).parents[2] / "seqml", Path(__file__).parents[2] / "tune"


def is_standard(file: str) -> bool:
    path = Path(file)
    return file.startswith("<frozen") or (
        path.is_relative_to(_PYTHON) and SITE_FOLDERS.isdisjoint(path.parts)
    )


def is_library(file: str) -> bool:
    """Whether it belongs to Python, seqml or an installed distribution. An editable install is none."""
    return (
        not SITE_FOLDERS.isdisjoint(file.split(os.sep))  # noqa: PTH206 (it is asked for thousands of modules)
        or is_standard(file)
        or any(map(Path(file).is_relative_to, (*_OURS, *_dependency_folders())))
        or distribution_of(file) is not None
    )


def distribution_of(file: str) -> str | None:
    """Return the normalised name of the distribution whose record of installed files lists this one."""
    path = Path(file)
    for folder in path.parents if path.is_absolute() else ():
        with suppress(OSError):
            relative = path.relative_to(folder).as_posix()
            for distribution, record in _records(folder, folder.stat().st_mtime_ns):
                if (
                    f"\n{relative}," in record
                    or f"\n{relative.partition('/')[0].removesuffix('.py')}\n" in record
                ):
                    return re.sub(r"[-_.]+", "-", distribution.name).lower()
    return None


def installed_versions(names: Iterable[str]) -> dict[str, str]:
    versions = {}
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


@cache
def _records(folder: Path, modified: int) -> list[tuple[metadata.Distribution, str]]:
    """A system's packages may list only their top-level modules. So does the checkout of an editable one."""
    records = []
    for distribution in metadata.distributions(path=[str(folder)]):
        record = distribution.read_text("RECORD")
        if record is None and folder.name in SITE_FOLDERS:
            record = distribution.read_text("top_level.txt")
        if record:
            records.append((distribution, f"\n{record}\n"))
    return records


@cache
def _dependency_folders() -> list[Path]:
    specs = [find_spec(name) for name in DEPENDENCIES]
    return [Path(spec.origin).parent for spec in specs if spec and spec.origin]

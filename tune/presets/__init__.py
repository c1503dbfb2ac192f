"""The sweep files that come with the package. The first line of each is a comment that describes it."""

from pathlib import Path

from seqml.errors import InputError
from tune.text import choices

_FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.yaml"))


def path(name: str) -> Path:
    if name not in names():
        raise InputError(f"There is no preset {name!r}. {choices(name, names())}")
    return _FOLDER / f"{name}.yaml"

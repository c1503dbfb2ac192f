"""The sweep files that come with the package. The first line of each is a comment that describes it.

published.csv holds the results of Tables 1 to 8 of "Towards learning to remember in meta learning of
sequential domains" (anonymous authors), and in the rows without a table those of `oml` and `omniglot-600`.
They are others' measurements, not ours.
"""

from pathlib import Path

from seqml.config.fields import choices
from seqml.errors import InputError

_FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.yaml"))


def path(name: str) -> Path:
    if name not in names():
        raise InputError(f"There is no preset {name!r}. {choices(name, names())}")
    return _FOLDER / f"{name}.yaml"


def job_file(scheduler: str) -> Path:
    files = {file.stem: file for file in sorted((_FOLDER / "cluster").iterdir())}
    if scheduler not in files:
        raise InputError(f"There is no job file for {scheduler!r}. {choices(scheduler, list(files))}")
    return files[scheduler]

"""The sweep file: found, edited by overrides, and checked for its shape. `tune.plan` checks its settings."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seqml.config import flatten
from seqml.errors import InputError
from tune import presets
from tune.document import MAX_BYTES, parse, plain
from tune.grid import Grid, flatten_grid, read_grid
from tune.jobs import Resources
from tune.overrides import SECTIONS, Place, apply, read_pairs
from tune.sweepfolder import check_name
from tune.text import choices, printable

MAX_TRIALS = 100_000
MAX_SEED = 2**32 - 1

Source = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Variant:
    name: str | None
    settings: dict[str, Any]
    grid: Grid


@dataclass(frozen=True)
class SweepFile:
    name: str
    trial: dict[str, Any]
    grid: Grid
    variants: list[Variant]
    """A file without variants has one, nameless and empty."""
    seeds: Sequence[int]
    baseline: dict[str, Any]
    resources: Resources
    document: dict[str, Any]
    """The file after its overrides, which runs the same sweep."""
    overridden: list[Place]
    """The settings and axes that overrides set, each of which has to reach a cell."""
    folder: Path | None = field(compare=False)
    """Where the file lies, and a user's method is looked for first."""


def open_sweep(source: Source, overrides: Iterable[str] = (), name: str | None = None) -> SweepFile:
    """Read a mapping, a file, or else the preset of that name."""
    if isinstance(source, Mapping):
        return read_sweep(plain(source, "The sweep"), "sweep", overrides, name)
    path = Path(source).expanduser()
    try:
        if not path.is_file() and str(source) in presets.names():
            path = presets.path(str(source))
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        known = ", ".join(presets.names())
        raise InputError(f"There is no file or preset {str(source)!r}. The presets are: {known}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}") from None
    document = parse(text, str(source))
    if not document:
        raise InputError(f"{source} is empty. `seqml presets quickstart` prints a sweep file to start from.")
    return read_sweep(document, path.stem, overrides, name, path.absolute().parent)


def read_sweep(
    document: Any,
    default_name: str,
    overrides: Iterable[str] = (),
    name: str | None = None,
    folder: Path | None = None,
) -> SweepFile:
    document = _tidy(document)
    overridden = []
    for key, value in read_pairs(overrides).items():
        place = apply(document, key, value)
        document = _tidy(document)
        if value is not None and place[0] in ("trial", "grid", "variants"):
            overridden.append(place)
    written = document.pop("name", default_name)
    name = check_name(written if name is None else name)
    variants = [_variant(*item) for item in document.get("variants", {}).items()]
    return SweepFile(
        name=name,
        trial=document.get("trial", {}),
        grid=read_grid(document.get("grid", {}), "grid"),
        variants=variants or [Variant(None, {}, {})],
        seeds=_seeds(document.get("seeds", 1)),
        baseline=document.get("baseline", {}),
        resources=_resources(document.get("resources", {})),
        document={"name": name, **document},
        overridden=overridden,
        folder=folder,
    )


def _tidy(document: Any) -> dict[str, Any]:
    """The same sweep with dotted keys throughout, and without its empty sections."""
    tidy: dict[str, Any] = {}
    for key, value in _mapping(document, "A sweep file").items():
        if key not in SECTIONS:
            raise InputError(
                f"The sweep file has an unknown key {key!r}. {choices(key, SECTIONS)} "
                "A trial's settings go under `trial`, indented."
            )
        if value is None:
            continue
        if key in ("trial", "baseline"):
            value = flatten(_mapping(value, key))
        elif key == "grid":
            value = flatten_grid(_mapping(value, key), key)
        elif key == "variants":
            value = {
                name: _tidy_variant(body, f"{key}.{name}") for name, body in _mapping(value, key).items()
            }
        elif key == "resources":
            value = _mapping(value, key)
        tidy[key] = value
    return tidy


def _tidy_variant(body: Any, where: str) -> dict[str, Any]:
    settings = dict(_mapping(body, where))
    grid = flatten_grid(_mapping(settings.pop("grid", None), f"{where}.grid"), f"{where}.grid")
    return flatten(settings) | ({"grid": grid} if grid else {})


def _mapping(value: Any, where: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise InputError(f"{where} must be a mapping of `key: value` lines, not {value!r:.60}")
    return value


def _variant(name: str, body: dict[str, Any]) -> Variant:
    if not name.strip() or name != printable(name):
        raise InputError(f"A variant's name must be one line of visible text, not {name!r}")
    settings = dict(body)
    grid = read_grid(settings.pop("grid", {}), f"variants.{name}.grid")
    return Variant(name, settings, grid)


def _seeds(seeds: Any) -> Sequence[int]:
    if type(seeds) is int and seeds >= 1:
        if seeds > MAX_TRIALS:
            raise InputError(
                f"seeds: {seeds} asks for that many seeds, and the limit is {MAX_TRIALS:,} trials. "
                f"For one seed, write [{seeds}]."
            )
        return range(seeds)
    if not isinstance(seeds, list) or not seeds:
        raise InputError(
            f"seeds must be a count of 1 or more, or a list such as [0, 1, 2], not {seeds!r:.60}"
        )
    seen = set()
    for seed in seeds:
        if type(seed) is not int or not 0 <= seed <= MAX_SEED:
            raise InputError(f"seeds must be whole numbers from 0 to {MAX_SEED}, not {seed!r:.60}")
        if seed in seen:
            raise InputError(f"seeds lists {seed} twice")
        seen.add(seed)
    return seeds


def _resources(resources: dict[str, Any]) -> Resources:
    for key, value in resources.items():
        if key not in ("cpus", "gpus"):
            raise InputError(f"resources has an unknown key {key!r}. {choices(key, ['cpus', 'gpus'])}")
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise InputError(f"resources.{key} must be a number of 0 or more, not {value!r:.60}")
        if value > 1 and value != int(value):
            raise InputError(f"resources.{key} must be a whole number when it is above 1, not {value}")
    if resources.get("cpus") == resources.get("gpus") == 0:
        raise InputError("resources.cpus and resources.gpus are both 0: a trial needs a share of one of them")
    return Resources(**resources)

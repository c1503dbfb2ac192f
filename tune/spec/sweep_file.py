"""The sweep file: found, edited by overrides, and checked for its shape. Planning checks its settings."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from seqml.config.fields import Distinct, Settings, choices, validate
from seqml.config.keys import flatten
from seqml.errors import InputError
from seqml.plugins.assets import Lookup
from tune import presets
from tune.records.errors import SweepError
from tune.records.jobs import Resources
from tune.records.manifest import Keep, check_name
from tune.records.wording import printable
from tune.spec.comparisons import Primary, read_margin, read_primary
from tune.spec.grid import Grid, read_grid
from tune.spec.origin import Origin, Place, at
from tune.spec.overrides import SECTIONS, apply, read_edit, split
from tune.spec.search import MAX_TRIALS, Search, Seed, read_search
from tune.spec.wandb import section_advice, translate
from tune.spec.yaml_text import MAX_BYTES, parse_with_nodes, plain

Source = str | os.PathLike[str] | Mapping[str, Any]


def _listed(seeds: Any) -> Any:
    if type(seeds) is int and seeds > MAX_TRIALS:
        raise ValueError(
            f"that many seeds, when the limit is {MAX_TRIALS:,} trials. For one seed, write [{seeds}]"
        )
    seeds = list(range(seeds)) if type(seeds) is int else seeds
    if not (isinstance(seeds, list) and seeds):
        raise ValueError("should be a count of 1 or more, or a list such as [0, 1, 2]")
    return seeds


class _Seeds(Settings):
    seeds: Annotated[list[Seed], BeforeValidator(_listed), Distinct]


class _Keep(Settings):
    keep: Keep


class _LogTo(Settings):
    log_to: Annotated[
        list[Literal["wandb", "mlflow"]],
        BeforeValidator(lambda x: [x] if isinstance(x, str) else x),
        Distinct,
    ]


class _Factor(Settings):
    times: Annotated[float, Field(strict=True, gt=0, le=1e6)]


@dataclass(frozen=True)
class Variant:
    name: str | None
    settings: dict[str, Any]
    factors: dict[str, float]
    """The settings that are given as `{times: FACTOR}`."""
    grid: Grid
    search: Search | None
    """The variant's own section, merged by key over the file's."""
    search_places: dict[str, Place]
    """Where each key of the space stands in the file, and as "search.KEY", each key beside the space."""


@dataclass(frozen=True)
class SweepFile:
    name: str
    trial: dict[str, Any]
    grid: Grid
    variants: list[Variant]
    """A file without variants has one, nameless and empty."""
    seeds: Sequence[int]
    baseline: dict[str, Any]
    primary: list[Primary]
    margin: float | dict[str, float]
    resources: Resources
    keep: Keep
    names: dict[str, str]
    """How tables and figures write a value."""
    log_to: Sequence[str]
    document: dict[str, Any]
    """The file after its overrides, which runs the same sweep."""
    overridden: list[Place]
    """The settings and axes that overrides set, each of which has to reach a cell."""
    lookup: Lookup = field(compare=False)
    """Where a user's code and files are looked for."""
    origin: Origin = field(compare=False)
    vet: Callable[[dict[str, Any]], None] | None = field(default=None, compare=False)
    """May refuse a trial's settings, before a method is imported or a data set looked for."""


def open_sweep(source: Source, overrides: Iterable[str] = (), name: str | None = None) -> SweepFile:
    """Read a mapping, a file, or else the preset of that name."""
    if isinstance(source, Mapping):
        return read_sweep(plain(source, "The sweep"), "sweep", overrides, name)
    path, text = read_source(source)
    return parse_sweep(text, str(source), path.stem, overrides, name, path.absolute().parent)


def read_source(source: str | os.PathLike[str]) -> tuple[Path, bytes]:
    """Return where the file or preset is, and its content up to just past the limit."""
    path = Path(source).expanduser()
    try:
        if not path.is_file() and str(source) in presets.names():
            path = presets.path(str(source))
        with path.open("rb") as file:
            return path, file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        known = ", ".join(presets.names())
        raise InputError(f"There is no file or preset {str(source)!r}. The presets are: {known}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}") from None


def parse_sweep(
    text: bytes,
    origin: str,
    default_name: str,
    overrides: Iterable[str],
    name: str | None,
    folder: Path | None,
) -> SweepFile:
    document, root = parse_with_nodes(text, origin)
    if not document:
        raise InputError(f"{origin} is empty. `seqml presets quickstart` prints a sweep file to start from.")
    return read_sweep(document, default_name, overrides, name, folder, Origin(origin, root))


def read_sweep(
    document: Any,
    default_name: str,
    overrides: Iterable[str] = (),
    name: str | None = None,
    folder: Path | None = None,
    origin: Origin | None = None,
) -> SweepFile:
    origin = origin or Origin()
    with origin.locating():
        document = _tidy(document)
    overridden = []
    for key, (text, argument) in split(overrides, removals=True).items():
        try:
            place, value = read_edit(document, key, text)
            apply(document, place, value)
            document = _tidy(document)
        except InputError as error:
            raise SweepError(f"{error}\nIn the override: {argument}", override=argument) from None
        origin.overrides.update({(*place[:-1], leaf): argument for leaf in flatten({place[-1]: value})})
        if value is not None and place[0] in ("trial", "grid", "variants", "search"):
            overridden.append(place)
    written = document.pop("name", default_name)
    name = None if name is None else check_name(name)
    with origin.locating():
        with at("name"):
            name = name or check_name(written)
        return _checked(document, name, overridden, folder, origin)


def _checked(
    document: dict[str, Any], name: str, overridden: list[Place], folder: Path | None, origin: Origin
) -> SweepFile:
    seeds = validate(_Seeds, {"seeds": document.get("seeds", 1)}).seeds
    search = read_search(document.get("search", {}), "search")
    bodies = document.get("variants") or {None: {}}
    variants = []
    for title, body in bodies.items():
        with at(*(() if title is None else ("variants", title))):
            variants.append(_variant(title, body, search, seeds))
    if "search" in document and not any(variant.search and variant.search.space for variant in variants):
        raise InputError("search needs a `space`: the settings to search, and their values")
    return SweepFile(
        name=name,
        trial=document.get("trial", {}),
        grid=read_grid(document.get("grid", {}), "grid"),
        variants=variants,
        seeds=seeds,
        baseline=document.get("baseline", {}),
        primary=read_primary(document.get("primary", []), document.get("baseline", {})),
        margin=read_margin(document.get("margin", {})),
        resources=validate(Resources, document.get("resources", {}), "resources."),
        keep=validate(_Keep, {"keep": document.get("keep", "stages")}).keep,
        names=_names(document.get("names", {})),
        log_to=validate(_LogTo, {"log_to": document.get("log_to", [])}).log_to,
        document={"name": name, **document},
        overridden=overridden,
        lookup=Lookup(folder),
        origin=origin,
    )


def _tidy(document: Any) -> dict[str, Any]:
    """Return the same sweep with dotted keys throughout, and without its empty sections."""
    tidy: dict[str, Any] = {}
    for key, value in _mapping(document, "A sweep file").items():
        with at(key):
            if key not in SECTIONS:
                raise _unknown(key, document)
            if value is not None:
                tidy[key] = _tidy_section(key, value)
    translate(tidy)
    return tidy


def _unknown(key: str, document: dict[str, Any]) -> InputError:
    if key in (advice := section_advice(document)):
        lines = (f"  {name}: {what}" for name, what in advice.items())
        return InputError("\n".join(["The sweep file has keys of W&B or Hydra.", *lines]))
    return InputError(
        f"The sweep file has an unknown key {key!r}. {choices(key, SECTIONS)} "
        "A trial's settings go under `trial`, indented."
    )


def _tidy_section(key: str, value: Any) -> Any:
    if key in ("trial", "baseline", "grid"):
        return flatten(_mapping(value, key), f"{key}.")
    if key == "variants":
        return {name: _tidy_variant(body, name) for name, body in _mapping(value, key).items()}
    if key == "search":
        return _tidy_search(value, key)
    return _mapping(value, key) if key in ("resources", "names") else value


def _tidy_variant(body: Any, name: str) -> dict[str, Any]:
    where = f"variants.{name}"
    with at("variants", name):
        settings = dict(_mapping(body, where))
        grid = flatten(_mapping(settings.pop("grid", None), f"{where}.grid"), f"{where}.grid.")
        search = _tidy_search(settings.pop("search", None), f"{where}.search")
        parts = {key: part for key, part in (("grid", grid), ("search", search)) if part}
        return flatten(settings, f"{where}.") | parts


def _tidy_search(section: Any, where: str) -> dict[str, Any]:
    search = {key: value for key, value in _mapping(section, where).items() if value is not None}
    if "space" in search:
        search["space"] = flatten(_mapping(search["space"], f"{where}.space"), f"{where}.space.")
    return search


def _mapping(value: Any, where: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise InputError(f"{where} must be a mapping of `key: value` lines, not {value!r:.60}")
    return value


def _names(section: dict[str, Any]) -> dict[str, str]:
    values: dict[str, str] = {}
    for value, name in section.items():
        with at("names", value):
            if not (isinstance(name, str) and name.strip() and name == printable(name)):
                raise InputError(f"names.{printable(value)}: should be one line of text; got {name!r:.60}")
            if values.setdefault(name, value) != value:
                raise InputError(f"names: {values[name]!r} and {value!r} cannot both be called {name!r}")
    return dict(section)


def _variant(name: str | None, body: dict[str, Any], shared: dict[str, Any], seeds: Sequence[int]) -> Variant:
    if name is not None and (not name.strip() or name != printable(name)):
        raise InputError(f"A variant's name must be one line of visible text, not {name!r}")
    settings = dict(body)
    grid = read_grid(settings.pop("grid", {}), "variants", str(name), "grid")
    local = read_search(settings.pop("search", {}), f"variants.{name}.search")
    scaled = [key for key, value in settings.items() if isinstance(value, dict) and list(value) == ["times"]]
    factors = {key: validate(_Factor, settings.pop(key), f"variants.{name}.{key}.").times for key in scaled}
    places: dict[str, Place] = {}
    for section, place in ((shared, ("search",)), (local, ("variants", str(name), "search"))):
        places |= {f"search.{key}": (*place, key) for key in section if key != "space"}
        places |= {key: (*place, "space", key) for key in section.get("space", {})}
    search = Search(**shared | local | {"space": shared.get("space", {}) | local.get("space", {})})
    if local and not search.space:
        raise InputError(f"variants.{name}.search needs a `space`: the settings to search, and their values")
    if search.sampler == "nsga2" and search.batch < 2:
        with at(*places["search.batch"]):
            raise InputError("search.batch is the population of sampler nsga2, and must be 2 or more")
    if search.sampler_options and not search.searcher_module:
        with at(*places["search.sampler_options"]):
            raise InputError(f"search.sampler_options are for a Searcher of Ray Tune, not {search.sampler}")
    if searched := [key for key in search.across if key in search.space]:
        with at(*places["search.across"]):
            raise InputError(f"search.across: {searched[0]} is in the space. Move it to the grid.")
    if both := set(search.final_seeds).intersection(seeds):
        with at(*places["search.final_seeds"]):
            raise InputError(
                f"search.final_seeds must not have helped to choose, but seeds has {min(both)} too"
            )
    return Variant(
        name, settings, factors, grid, search if search.space or search.final_seeds else None, places
    )

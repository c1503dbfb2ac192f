"""From a sweep file to its cells: the distinct configurations that it asks for."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqml.config import Config, flatten, resolve, resolve_cell, unused_key
from seqml.errors import InputError
from tune.grid import Orders
from tune.overrides import Place
from tune.sweepfile import MAX_TRIALS, SweepFile, Variant
from tune.text import choices, label

SWITCHES = ("protocol", "init", "learner", "method")
"""The keys that decide which other keys apply."""

MAX_FAULTS = 10

Axes = dict[Place, list[Any] | Orders]


@dataclass
class Cell:
    config: Config
    variants: list[str]
    """Every variant that asks for this configuration."""
    axes: dict[str, Any]
    """The values that grids gave it."""

    def __str__(self) -> str:
        return label(self.variants[0] if self.variants else None, self.axes)


@dataclass(frozen=True)
class _Point:
    """A value from each axis, laid over the trial and the variant."""

    config: Config
    applied: dict[str, Any]
    dropped: set[str]
    places: dict[str, Place]
    """Where each key's winning value stands in the file."""


def expand(file: SweepFile) -> tuple[list[Cell], list[str]]:
    """The cells in the file's order, and the keys that grids and variants set in them."""
    cells: dict[Config, Cell] = {}
    winners: dict[tuple[str, Place], bool] = {}  # whether the value applied in some cell
    for variant, axes in _blocks(file):
        for choice in _product(axes):
            point = _resolve(file, variant, choice)
            swept = {key: value for key, value in point.applied.items() if "grid" in point.places[key]}
            cell = cells.setdefault(point.config, Cell(point.config, [], swept))
            if variant.name is not None and variant.name not in cell.variants:
                cell.variants.append(variant.name)
            for winner in point.places.items():
                winners[winner] = winners.get(winner, False) or winner[0] in point.applied
    used = [winner for winner, applied in winners.items() if applied]
    used_keys = {key for key, _ in used}
    if unused := {key: place for key, place in winners if key not in used_keys}:
        faults = itertools.islice(unused.items(), MAX_FAULTS)
        raise InputError("\n".join(f"In {'.'.join(at[:-1])}: {unused_key(key, cells)}" for key, at in faults))
    for place in file.overridden:
        _check_override(place, used)
    _check_baseline(file, list(cells.values()))
    varied = dict.fromkeys(key for key, place in used if place[0] != "trial")
    return list(cells.values()), list(varied)


def _blocks(file: SweepFile) -> list[tuple[Variant, Axes]]:
    """The sweep as products with fixed switches, in which an axis that does not apply keeps one value.

    So a method is not multiplied by the options of the others, and trials are counted without building them.
    """
    grids = [(variant, _axes(file, variant)) for variant in file.variants]
    _check_count(file, sum(_size(_switches(axes)) for _, axes in grids))
    blocks = []
    for variant, axes in grids:
        first = {place: next(iter(values)) for place, values in axes.items()}
        for switches in _product(_switches(axes)):
            choice = first | switches
            point = _resolve(file, variant, choice)
            free = {point.places[key] for key in point.applied} - switches.keys()
            blocks.append((variant, {at: axes[at] if at in free else [choice[at]] for at in axes}))
    _check_count(file, sum(_size(axes) for _, axes in blocks))
    return blocks


def _axes(file: SweepFile, variant: Variant) -> Axes:
    axes: Axes = {("grid", key): values for key, values in file.grid.items()}
    return axes | {("variants", str(variant.name), "grid", key): item for key, item in variant.grid.items()}


def _switches(axes: Axes) -> Axes:
    return {place: values for place, values in axes.items() if place[-1] in SWITCHES}


def _size(axes: Axes) -> int:
    return math.prod(len(values) for values in axes.values())


def _product(axes: Axes) -> Iterator[dict[Place, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _check_count(file: SweepFile, cells: int) -> None:
    if (trials := cells * len(file.seeds)) > MAX_TRIALS:
        raise InputError(
            f"The sweep asks for at least {min(trials, 10**18):,} trials, and the limit is {MAX_TRIALS:,}. "
            "Shorten the grid or the seeds, or split it into several sweeps."
        )


def _resolve(file: SweepFile, variant: Variant, choice: dict[Place, Any]) -> _Point:
    layers: list[Iterable[tuple[Place, Any]]] = [
        ((("trial", key), value) for key, value in file.trial.items()),
        (item for item in choice.items() if item[0][0] == "grid"),
        ((("variants", str(variant.name), key), value) for key, value in variant.settings.items()),
        (item for item in choice.items() if item[0][0] == "variants"),
    ]
    settings: dict[str, Any] = {}
    places: dict[str, Place] = {}
    for layer in layers:
        for place, given in layer:
            flat = flatten({place[-1]: given}) if isinstance(given, dict) else {place[-1]: given}
            for key, value in flat.items():
                if key in places and places[key][:-1] == place[:-1]:
                    raise InputError(f"{'.'.join(places[key])} and {'.'.join(place)} both set {key}")
                settings[key], places[key] = value, place
    try:
        config, dropped = _resolve_settings(settings, file.folder)
    except InputError as error:
        cell = label(variant.name, {place[-1]: value for place, value in choice.items()})
        raise in_cell(cell, error) from None
    applied = {key: value for key, value in settings.items() if key not in dropped}
    return _Point(config, applied, dropped, places)


def _resolve_settings(settings: dict[str, Any], folder: Path | None) -> tuple[Config, set[str]]:
    try:
        return resolve_cell(settings, folder)
    except InputError:
        resolve(settings, folder)  # fails too, but blames a misspelt key first, since that may be the cause
        raise


def in_cell(cell: str, error: InputError) -> InputError:
    return InputError(f"{error}\nIn the cell: {cell}") if cell else error


def _check_override(place: Place, used: list[tuple[str, Place]]) -> None:
    if place[0] == "variants" and len(place) <= 2:
        return  # a variant has cells even if it sets nothing
    name = ".".join(place)
    for _, winner in used:
        dotted = ".".join(winner)
        if f"{dotted}.".startswith(f"{name}.") or place[:-1] == winner:
            return
    others = [".".join(winner) for key, winner in used if key == place[-1]]
    reason = f"{', '.join(others[:5])} takes its place" if others else "it applies to none"
    raise InputError(f"The override of {name} changes no cell: {reason}.")


def _check_baseline(file: SweepFile, cells: list[Cell]) -> None:
    if not file.baseline:
        return
    matching = [(cell.variants, cell.config.flat()) for cell in cells]
    known = dict.fromkeys(["variant", *(key for _, settings in matching for key in settings)])
    for key, value in file.baseline.items():
        if key not in known:
            raise InputError(f"baseline: no cell has the key {key!r}. {choices(key, known)}")
        matching = [
            (variants, settings)
            for variants, settings in matching
            if (value in variants if key == "variant" else key in settings and settings[key] == value)
        ]
    if not matching:
        raise InputError(f"baseline: no cell has {label(None, file.baseline)}")

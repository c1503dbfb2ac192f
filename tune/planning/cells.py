"""From a sweep file to its cells: the distinct configurations that it asks for."""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from seqml.config.keys import DATA, flatten
from seqml.errors import InputError
from seqml.plugins.discovery import nearby_code
from seqml.plugins.user_code import UserCode
from seqml.protocols.resolving import unused_key
from seqml.protocols.staged import ProtocolConfig
from tune.planning.blame import in_cell
from tune.planning.cell_space import fit
from tune.planning.matching import SweptCell, check_baseline
from tune.planning.metrics import explain_missing, stated_metrics
from tune.planning.recipe import SWITCHES, Recipe
from tune.records.errors import SweepError
from tune.records.manifest import CellEntry, Rung, SearchEntry, TrialEntry
from tune.records.metrics import Stated
from tune.records.wording import count, label
from tune.spec.grid import Orders
from tune.spec.origin import Place
from tune.spec.search import MAX_TRIALS, TUNE_SEARCHERS, Search
from tune.spec.sweep_file import SweepFile, Variant

MAX_FAULTS = 10

Axes = dict[Place, list[Any] | Orders]


@dataclass
class Cell:
    probes: list[ProtocolConfig]
    """The cell's config or, if it is searched, enough of its points to check it by."""
    recipe: Recipe
    search: Search | None
    seeds: Sequence[int]
    variants: list[str]
    """Every variant that asks for this configuration."""
    axes: dict[str, Any]
    """The values that grids gave it."""
    places: dict[str, Place]
    """Where each key stands in the file, and as "variant", where its variant does."""
    searcher_code: UserCode | None = None
    """The source of its sampler, if that is a user's own `Searcher`."""
    group: tuple[int, ...] = ()
    """The numbers of the cells that share its search, with its own."""

    def __str__(self) -> str:
        return label(self.variants[0] if self.variants else None, self.axes)

    def blame(self, error: InputError, file: SweepFile, *, named: bool = True) -> SweepError:
        settings = self.recipe.settings | {
            key: self.search.space[key] for key in DATA if self.search and key in self.search.space
        }
        return in_cell(error, str(self) if named else "", settings, self.places, file.origin)

    @property
    def config(self) -> ProtocolConfig:
        return self.probes[0]

    @cached_property
    def stated(self) -> Stated:
        return stated_metrics(self.config)

    def datasets(self) -> list[str]:
        return [name for probe in self.probes for name in probe.datasets]

    def settings(self) -> dict[str, Any]:
        """Return the settings that all its trials share."""
        if not self.search:
            return self.config.flat()
        first, *others = (probe.flat() for probe in self.probes)
        fixed = {key: value for key, value in first.items() if key not in self.search.space}
        return {k: v for k, v in fixed.items() if all(k in other and other[k] == v for other in others)}

    def entry(self, trials: list[TrialEntry], search: SearchEntry | None = None) -> CellEntry:
        """Return the cell in a manifest, which stores only the fields that are set."""
        entry = CellEntry(
            variants=self.variants,
            axes=list(self.axes),
            settings=self.settings(),
            ordered=self.config.ordered,
            trials=trials,
        )
        if search:
            entry.search = search
        if self.stated:
            entry.metrics = dict(self.stated)
        return entry

    def size(self) -> int:
        """Return at most how many trials it has."""
        if not self.search:
            return len(self.seeds)
        budget = self.search.budget
        runs = sum(rung.points for rung in self.rungs(budget)) or budget
        return runs * len(self.seeds) + len(self.search.final_seeds)

    def rungs(self, points: int) -> list[Rung]:
        """Return the rungs of a search of so many points. There are none without halving."""
        halving = self.search and self.search.halving
        return halving.rungs(self.config.flat()["steps"], points) if halving else []

    def describe_search(self) -> str:
        rungs = self.rungs(self.search.budget) if self.search else []
        halving = ", ".join(f"{rung.points:,} at {count(rung.steps, 'step')}" for rung in rungs)
        shared = f"shared by {len(self.group):,} cells" if self.group[1:] else ""
        return "; ".join(filter(None, [str(self.search), halving, shared]))

    def identity(self) -> Hashable:
        if not self.search:
            return self.config, self.seeds if isinstance(self.seeds, tuple) else None
        return *self.probes, self.search_identity()

    def search_identity(self) -> Hashable:
        """Return what must be equal in cells that share a search."""
        if not (search := self.search):
            return None
        steps = self.config.flat()["steps"] if search.halving else None
        return search.identity(), search.budget, search.final_seeds, search.across, steps


Winners = list[tuple[str, Place, bool]]
"""Each value that no later one replaces: its key, where it stands in the file, and whether it applies."""


def expand(file: SweepFile) -> tuple[list[Cell], list[str]]:
    """Return the cells in the file's order, and the keys that grids, variants and searches set in them."""
    cells: dict[Hashable, Cell] = {}
    winners: dict[tuple[str, Place], bool] = {}  # whether the value applied in some cell
    for variant, axes in _blocks(file):
        for choice in _product(axes):
            cell, values = _resolve(file, variant, choice)
            cell = cells.setdefault(cell.identity(), cell)
            if variant.name is not None and variant.name not in cell.variants:
                cell.variants.append(variant.name)
            for key, place, applies in values:
                winners[key, place] = applies or winners.get((key, place), False)
    used = [winner for winner, applied in winners.items() if applied]
    used_keys = {key for key, _ in used}
    if unused := {key: place for key, place in winners if key not in used_keys}:
        faults = itertools.islice(unused.items(), MAX_FAULTS)
        configs = [probe for cell in cells.values() for probe in cell.probes]
        errors = [
            file.origin.error(f"In {'.'.join(at[:-1])}: {unused_key(key, configs)}", at) for key, at in faults
        ]
        raise SweepError("\n".join(map(str, errors)), errors[0].line, errors[0].override)
    for place in file.overridden:
        _check_override(file, place, used)
    _check_objectives(file, cells.values())
    varied = dict.fromkeys(
        key for key, place in used if place[0] != "trial" and not key.startswith("search.")
    )
    if file.baseline:
        with file.origin.locating():
            check_baseline(as_swept(cells.values(), list(varied)), file.baseline)
    return list(cells.values()), list(varied)


def _blocks(file: SweepFile) -> list[tuple[Variant, Axes]]:
    """Split the sweep into products with fixed switches, where an axis that does not apply keeps one value.

    So a method is not multiplied by the options of the others, and trials are counted without building them.
    """
    grids = [(variant, _axes(file, variant)) for variant in file.variants]
    _check_count(sum(_size(_switches(axes)) for _, axes in grids))
    blocks, trials = [], 0
    for variant, axes in grids:
        first = {place: next(iter(values)) for place, values in axes.items()}
        for switches in _product(_switches(axes)):
            choice = first | switches
            cell, values = _resolve(file, variant, choice)
            free = {place for _, place, applies in values if applies} - switches.keys()
            block = {at: axes[at] if at in free else [choice[at]] for at in axes}
            blocks.append((variant, block))
            trials += _size(block) * cell.size()
            _check_count(trials)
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


def _check_count(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise InputError(
            f"The sweep asks for at least {min(trials, 10**18):,} trials, and the limit is {MAX_TRIALS:,}. "
            "Shorten the grid, the seeds or the search, or split it into several sweeps."
        )


def _resolve(file: SweepFile, variant: Variant, choice: dict[Place, Any]) -> tuple[Cell, Winners]:
    """Resolve a cell: a value from each axis, laid over the trial and under the variant and the search."""
    settings, places = _layer(file, variant, choice)
    search = variant.search
    searched = {key: variant.search_places[key] for key in search.space} if search else {}
    places |= searched
    factors = {
        key: by for key, by in variant.factors.items() if key not in variant.grid and key not in searched
    }
    recipe = Recipe(settings, factors, file.lookup, file.vet)
    seeds = file.seeds
    written = places | variant.search_places
    if variant.name is not None:
        written |= {key: ("variants", variant.name, key) for key in factors}
        written["variant"] = ("variants", variant.name)
    try:
        if search and search.space:
            fitted = fit(search, recipe)
            search, probes, dropped = fitted.search, fitted.probes, fitted.dropped
        else:
            try:
                config, dropped = recipe.config({})
            except InputError as error:
                raise recipe.explain({}, error) from None
            probes = [config]
    except InputError as error:
        cell = label(variant.name, {place[-1]: value for place, value in choice.items()})
        raise in_cell(
            error, cell, {k: v for k, v in settings.items() if k not in searched}, written, file.origin
        ) from None
    if search and not search.space:
        seeds = search.final_seeds or seeds  # with nothing to choose, only the report is left
        search = None
    standing = [*places.items(), *((key, ("variants", str(variant.name), key)) for key in factors)]
    if search:
        standing += [item for item in variant.search_places.items() if item[0] not in searched]
    swept = {key: settings[key] for key, at in places.items() if at in choice and key not in dropped}
    winners = [(key, place, key not in dropped) for key, place in standing]
    code = _searcher_code(file, search, written) if search else None
    return Cell(probes, recipe, search, seeds, [], swept, written, code), winners


def _searcher_code(file: SweepFile, search: Search, places: dict[str, Place]) -> UserCode | None:
    if not search.searcher_module or search.sampler.startswith(TUNE_SEARCHERS):
        return None
    try:
        return file.lookup.once(nearby_code, search.searcher_module, file.lookup.folder)
    except InputError as error:
        raise file.origin.error(f"search.sampler: {error}", places["search.sampler"]) from None


def _layer(
    file: SweepFile, variant: Variant, choice: dict[Place, Any]
) -> tuple[dict[str, Any], dict[str, Place]]:
    """Return the winning value of each key, and where it stands in the file."""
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
                    both = f"{'.'.join(places[key])} and {'.'.join(place)} both set {key}"
                    raise file.origin.error(both, place)
                settings[key], places[key] = value, place
    return settings, places


def _check_override(file: SweepFile, place: Place, used: list[tuple[str, Place]]) -> None:
    if place[0] == "variants" and len(place) <= 2:
        return  # a variant has cells even if it sets nothing
    name = ".".join(place)
    for _, winner in used:
        dotted = ".".join(winner)
        if f"{dotted}.".startswith(f"{name}.") or place[:-1] == winner:
            return
    others = [".".join(winner) for _, winner in used if winner[-1] == place[-1]]
    reason = f"{', '.join(others[:5])} takes its place" if others else "it applies to none"
    advice = " Override that instead." if others else ""
    raise file.origin.error(f"The override of {name} changes no cell: {reason}.{advice}", place)


def _check_objectives(file: SweepFile, cells: Iterable[Cell]) -> None:
    """Refuse an unused objective.

    Like a key, an objective is dropped where it does not apply, but has to apply somewhere.
    """
    used = {name: cell for cell in cells if cell.search for name in cell.search.maximize}
    for variant in file.variants:
        wanted = variant.search.maximize if variant.search and variant.search.space else ()
        if used and (unused := [name for name in wanted if name not in used]):
            stated = next(iter(used.values())).stated
            raise file.origin.error(
                f"search.maximize: {explain_missing('no searched cell has', unused[:1], stated)}",
                variant.search_places.get("search.maximize", ()),
            )


def as_swept(cells: Iterable[Cell], varied: list[str]) -> list[SweptCell]:
    return [
        SweptCell(
            n,
            c.variants,
            [*c.axes],
            c.settings(),
            varied,
            c.search.space if c.search else (),
            c.config.ordered,
        )
        for n, c in enumerate(cells)
    ]

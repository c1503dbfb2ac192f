"""Several sweeps as one manifest, in which whatever differs between them is a swept key."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from seqml.config.keys import SHAPE
from tune.analysis.cell_results import HASH, SWEEP
from tune.analysis.contents import Contents, contents, merge_contents, unify_names
from tune.planning.matching import ORDER, SweptCell, baselines_for, values_of
from tune.records.manifest import CellEntry, Manifest, PrimaryEntry, TrialEntry
from tune.records.results import StoredResult
from tune.storage.cancelled import cancelled_cells
from tune.storage.versions import Version


@dataclass(frozen=True)
class MergeInfo:
    """What a merged manifest cannot say. Cells are given by their numbers in it."""

    twins: frozenset[int] = frozenset()
    """Those that nothing but their sweep tells from another cell. For them, `sweep` is a swept key."""
    baselines: dict[int, list[int]] = field(default_factory=dict)
    """A cell's baselines within its own sweep, if it has any there."""
    overruled: tuple[str, ...] = ()
    """The sweeps that name another baseline than the table's."""
    cancelled: frozenset[int] = frozenset()


class MergedTrial(TrialEntry):
    """A trial of a merged manifest.

    Its `trial_id` also has the pin, since sweeps may report different results of one trial.
    """

    sweep: str


@dataclass(eq=False)
class _Source:
    name: str
    manifest: Manifest
    contents: list[Contents]
    results: dict[str, StoredResult]
    cancelled: frozenset[int]
    places: list[int] = field(default_factory=list)
    """Where each of its cells stands among the merged ones."""


@dataclass(eq=False)
class _Cell:
    """A configuration, with the trials that any of the sweeps has of it."""

    number: int
    entry: CellEntry
    sources: list[_Source] = field(default_factory=list)
    trials: dict[Hashable, tuple[TrialEntry, StoredResult]] = field(default_factory=dict)

    def admits(self, cell: CellEntry, source: _Source) -> bool:
        """Return whether the cell can join this one.

        A search is a row of its own unless it tried the very same trials.
        """
        if source in self.sources or _search(cell) != _search(self.entry):
            return False
        for trial in cell.trials:
            if known := self.trials.get(_slot(trial)):
                one, other = known[1], source.results[trial.trial_id]
                if one.trial_id != other.trial_id or (
                    _ended(one) and _ended(other) and one.checksum != other.checksum
                ):
                    return False
        return True

    def add(self, cell: CellEntry, source: _Source) -> None:
        self.sources.append(source)
        self.entry.variants = _union([self.entry.variants, cell.variants])
        self.entry.settings |= {key: value for key, value in cell.settings.items() if key.startswith(HASH)}
        for trial in cell.trials:
            result, known = source.results[trial.trial_id], self.trials.get(_slot(trial))
            if not known or _preference(result) > _preference(known[1]):
                self.trials[_slot(trial)] = trial, result


def merge(versions: Sequence[Version]) -> tuple[Manifest, dict[str, StoredResult], MergeInfo]:
    """Return the manifest, the result of each of its trials, and the rest."""
    sources = _read(versions)
    cells = _distinct(sources)
    varied = _varied(sources, cells)
    _add_axes(sources, cells, varied)
    results, alike = {}, defaultdict(list)
    for cell in cells:
        cell.entry.trials = []
        if search := cell.entry.search:
            group = [cell.sources[0].places[number] for number in search.cells]
            cell.entry.search = search.model_copy(update={"cells": group})
        cell.entry.settings[SWEEP] = ", ".join(source.name for source in cell.sources)
        for trial, result in cell.trials.values():
            handle = result.trial_id + (result.checksum or result.status).encode().hex()
            having = ", ".join(source.name for source in cell.sources if trial.trial_id in source.results)
            cell.entry.trials.append(
                MergedTrial.model_validate(vars(trial) | {"trial_id": handle, SWEEP: having})
            )
            results[handle] = result
        alike[frozenset(_swept(cell.entry, varied).swept.items())].append(cell)
    twins = [group for group in alike.values() if len({cell.entry.settings[SWEEP] for cell in group}) > 1]
    selector = next((source.manifest.baseline for source in sources if source.manifest.baseline), {})
    manifest = Manifest(
        name=" + ".join(source.name for source in sources),
        varied=[SWEEP, *varied],
        baseline=selector,
        primary=_primary(sources),
        margin=next((source.manifest.margin for source in sources if source.manifest.margin), {}),
        names={value: name for source in sources[::-1] for value, name in source.manifest.names.items()},
        cells=[cell.entry for cell in cells],
    )
    overlap = MergeInfo(
        twins=frozenset(cell.number for group in twins for cell in group),
        baselines=_local_baselines(sources, selector),
        overruled=tuple(source.name for source in sources if source.manifest.baseline not in ({}, selector)),
        cancelled=frozenset(
            place for source in sources for n, place in enumerate(source.places) if n in source.cancelled
        ),
    )
    return manifest, results, overlap


def _read(versions: Sequence[Version]) -> list[_Source]:
    """Read the sweeps.

    A name that means different things in two sweeps gives the cells that use it a key with its hash.
    """
    sources, earlier = [], Contents()
    for version in versions:
        store, stored = version.store, version.manifest()
        digests = contents(store, stored)
        if (manifest := unify_names(stored, merge_contents(digests), earlier)) is not stored:
            digests = contents(store, manifest)
        earlier |= merge_contents(digests) | earlier
        results = {
            trial_id: store.trial(trial_id).reported(manifest.results.get(trial_id))
            for trial_id in manifest.trial_ids()
        }
        sources.append(_Source(version.name, manifest, digests, results, cancelled_cells(version.folder)))
    changed = {
        named
        for source in sources
        for named, digest in merge_contents(source.contents).items()
        if digest != earlier[named]
    }
    for source in sources:
        for cell, used in zip(source.manifest.cells, source.contents, strict=True):
            cell.settings |= {HASH + named.name: digest for named, digest in used.items() if named in changed}
    return sources


def _distinct(sources: Iterable[_Source]) -> list[_Cell]:
    """Merge the sweeps' cells.

    Cells are one if they have equal settings or a trial in common, and do not disagree on any seed.
    """
    cells: list[_Cell] = []
    index = defaultdict[Hashable, list[_Cell]](list)
    for source in sources:
        for entry in source.manifest.cells:
            settings = frozenset(_swept(entry, entry.settings).swept.items())
            handles: list[Hashable] = [settings, *(trial.trial_id for trial in entry.trials)]
            candidates = _union(index[handle] for handle in handles)
            cell = next((candidate for candidate in candidates if candidate.admits(entry, source)), None)
            if cell is None:
                cells.append(
                    cell := _Cell(len(cells), entry.model_copy(update={"settings": {**entry.settings}}))
                )
            cell.add(entry, source)
            source.places.append(cell.number)
            for handle in handles:
                index[handle].append(cell)
    return cells


def _varied(sources: Sequence[_Source], cells: Sequence[_Cell]) -> list[str]:
    """Return the sweeps' own keys, and those that they set differently."""
    swept = _union(source.manifest.varied for source in sources)
    differing = ["protocol"] if len({cell.entry.settings["protocol"] for cell in cells}) > 1 else []
    for group in _by_protocol(cells):
        as_trained = {
            eval_key
            for key, eval_key in SHAPE.items()
            if all(_value(c, key) == _value(c, eval_key) for c in group)
        }
        for key in (key for key in _differing(group) if key not in as_trained):
            # A default that follows a swept key, as `queries` follows `learner`, is not itself swept.
            whole = len(_values(group, key))
            within = [s for s in sources if len(_values([c for c in group if s in c.sources], key)) == whole]
            if not any(_follows(group, key, other) for source in within for other in source.manifest.varied):
                differing.append(key)
    return _union([swept, differing])


def _add_axes(sources: Sequence[_Source], cells: Sequence[_Cell], varied: list[str]) -> None:
    """Name each cell by every key that differs, but for those that its variant's name stands for."""
    axes = {key for source in sources for cell in source.manifest.cells for key in cell.axes}
    for group in _by_protocol(cells):
        differing = _differing(group)
        named = {cell: [SWEEP] for cell in group}
        for key in (key for key in varied if key in differing or key in axes):
            setting = {
                cell for cell in group if any(key in source.manifest.varied for source in cell.sources)
            }
            implied = setting if key not in axes and _follows(setting, key, "variant") else set()
            for cell in group:
                shown = key in differing or key in cell.entry.axes
                if shown and key in cell.entry.settings and not (cell in implied and cell.entry.variants):
                    named[cell].append(key)
        for cell in group:
            cell.entry.axes = named[cell]


def _local_baselines(sources: Iterable[_Source], selector: dict[str, Any]) -> dict[int, list[int]]:
    by_cell: dict[int, list[int]] = {}
    for source in sources:
        placed = zip(source.manifest.cells, source.places, strict=True)
        cells = [_swept(cell, source.manifest.varied, number) for cell, number in placed]
        for cell, baselines in baselines_for(cells, selector).items():
            if baselines:
                by_cell.setdefault(cell.number, [baseline.number for baseline in baselines])
    return by_cell


def _primary(sources: Iterable[_Source]) -> list[PrimaryEntry]:
    """Merge the primary comparisons. Each keeps to the cells of its own sweep."""
    entries: list[PrimaryEntry] = []
    for source in sources:
        for original in source.manifest.primary:
            pairs = [(source.places[one], source.places[other]) for one, other in original.pairs]
            entry = original.model_copy(
                update={"cells": f"{SWEEP}={source.name} {original.cells}", "pairs": pairs}
            )
            if not any(map(entry.repeats, entries)):
                entries.append(entry)
    return entries


def _swept(cell: CellEntry, keys: Iterable[str], number: int = 0) -> SweptCell:
    searched = tuple(cell.search.space) if cell.search else ()
    return SweptCell(number, cell.variants, cell.axes, cell.settings, [*keys], searched, cell.ordered)


def _by_protocol(cells: Sequence[_Cell]) -> list[list[_Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.entry.settings["protocol"]].append(cell)
    return list(groups.values())


def _differing(cells: Sequence[_Cell]) -> list[str]:
    keys = _union(cell.entry.settings for cell in cells)
    return _union(
        [["domains" if key == ORDER else key] for key in values_of(_swept(c.entry, keys) for c in cells)]
    )


def _value(cell: _Cell, key: str) -> str:
    return repr(cell.entry.variant if key == "variant" else cell.entry.settings.get(key))


def _values(cells: Iterable[_Cell], key: str, *others: str) -> set[tuple[str, ...]]:
    return {
        tuple(_value(cell, name) for name in (key, *others)) for cell in cells if key in cell.entry.settings
    }


def _follows(cells: Iterable[_Cell], key: str, leader: str) -> bool:
    """Return whether cells that agree on `leader` agree on `key`."""
    pairs = _values(cells, key, leader)
    return len(pairs) == len({value for _, value in pairs})


def _union(lists: Iterable[Iterable[Any]]) -> list[Any]:
    return list(dict.fromkeys(item for items in lists for item in items))


def _slot(trial: TrialEntry) -> Hashable:
    return trial.seed if trial.point is None else tuple(vars(trial).values())


def _search(cell: CellEntry) -> Any:
    return cell.search and (cell.search.id, cell.search.budget, cell.search.final_seeds, cell.trials)


def _ended(result: StoredResult) -> bool:
    return result.status in ("done", "diverged")


def _preference(result: StoredResult) -> tuple[bool, ...]:
    return _ended(result), result.status == "failed", result.status == "missing"

"""A sweep file's `primary` and `margin`, held against its cells."""

from collections.abc import Iterable, Sequence

from seqml.errors import InputError
from tune.planning.cell_space import has_metric
from tune.planning.cells import Cell, as_swept
from tune.planning.matching import SweptCell, baselines_for, baselines_in, check_baseline, check_selector
from tune.records.manifest import PrimaryEntry
from tune.records.wording import label
from tune.spec.comparisons import Primary, no_such_metric
from tune.spec.origin import at
from tune.spec.sweep_file import SweepFile


def plan_comparisons(file: SweepFile, cells: Sequence[Cell], varied: list[str]) -> list[PrimaryEntry]:
    """The primary ones, each with its pairs of cells."""
    with file.origin.locating():
        with at("margin"):
            for name in file.margin if isinstance(file.margin, dict) else ():
                if not _have(cells, name):
                    raise no_such_metric(name, "margin")
        swept = as_swept(cells, varied) if file.primary else []
        entries: list[PrimaryEntry] = []
        with at("primary"):
            for each in file.primary:
                entry = _entry(each, swept)
                if not all(_have([cells[number]], each.metric) for pair in entry.pairs for number in pair):
                    raise no_such_metric(each.metric, "primary")
                if any(entry.repeats(other) for other in entries):
                    raise InputError(f"primary: {entry.cells} against {entry.against} is named twice")
                entries.append(entry)
        return entries


def _entry(primary: Primary, cells: Sequence[SweptCell]) -> PrimaryEntry:
    check_selector(cells, primary.cells, "primary")
    chosen = baselines_in(cells, primary.cells)
    check_baseline(cells, primary.against, "primary.against", {*chosen})
    matches = baselines_for(cells, primary.against)
    pairs = [(cell.number, other.number) for cell in chosen for other in matches.get(cell, ())]
    one, other = label(None, primary.cells), label(None, primary.against)
    if not pairs:
        raise InputError(f"primary: no cell with {one} has an otherwise equal one with {other}")
    return PrimaryEntry(cells=one, against=other, metric=primary.metric, pairs=pairs)


def _have(cells: Iterable[Cell], name: str) -> bool:
    return any(has_metric(probe, name) for cell in cells for probe in cell.probes)

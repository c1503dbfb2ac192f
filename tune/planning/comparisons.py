"""A sweep file's `primary` and `margin`, held against its cells."""

from collections.abc import Sequence

from seqml.errors import InputError
from tune.planning.cells import Cell, as_swept
from tune.planning.matching import SweptCell, baselines_for, baselines_in, check_baseline, check_selector
from tune.planning.metrics import UNREHEARSED, has_metric, leading_metric
from tune.records.manifest import PrimaryEntry
from tune.records.metrics import get_metric
from tune.records.wording import label
from tune.spec.comparisons import Primary, no_such_metric
from tune.spec.origin import at
from tune.spec.sweep_file import SweepFile


def plan_comparisons(file: SweepFile, cells: Sequence[Cell], varied: list[str]) -> list[PrimaryEntry]:
    """Return the primary comparisons, each with its pairs of cells."""
    with file.origin.locating():
        with at("margin"):
            for name in file.margin if isinstance(file.margin, dict) else ():
                if not any(_has(cell, name) for cell in cells):
                    raise no_such_metric(name, "margin", cells[0].stated)
        swept = as_swept(cells, varied) if file.primary else []
        entries: list[PrimaryEntry] = []
        with at("primary"):
            for primary in file.primary:
                entry = _entry(primary, swept, cells)
                for cell in (cells[number] for pair in entry.pairs for number in pair):
                    if not _has(cell, entry.metric):
                        raise no_such_metric(entry.metric, "primary", cell.stated)
                if any(entry.repeats(other) for other in entries):
                    raise InputError(f"primary: {entry.cells} against {entry.against} is named twice")
                entries.append(entry)
        return entries


def _entry(primary: Primary, cells: Sequence[SweptCell], planned: Sequence[Cell]) -> PrimaryEntry:
    check_selector(cells, primary.cells, "primary")
    chosen = baselines_in(cells, primary.cells)
    check_baseline(cells, primary.against, "primary.against", {*chosen})
    matches = baselines_for(cells, primary.against)
    pairs = [(cell.number, other.number) for cell in chosen for other in matches.get(cell, ())]
    one, other = label(None, primary.cells), label(None, primary.against)
    if not pairs:
        raise InputError(f"primary: no cell with {one} has an otherwise equal one with {other}")
    name, first = primary.metric, planned[pairs[0][0]]
    if name is None:
        if not (lead := leading_metric(first.config, first.stated)):
            raise InputError(f"primary: name the comparison's `metric`. {UNREHEARSED}")
        name = lead.name
    return PrimaryEntry(cells=one, against=other, metric=name, pairs=pairs)


def _has(cell: Cell, name: str) -> bool:
    on_test = get_metric(name, cell.stated).name == name
    return on_test and any(has_metric(probe, cell.stated, name) for probe in cell.probes)

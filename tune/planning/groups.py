"""Which cells share a search: those that differ only in the keys of `search.across`."""

import json
from collections import defaultdict
from collections.abc import Hashable, Sequence

from seqml.config.fields import choices
from tune.planning.cells import Cell
from tune.spec.sweep_file import SweepFile


def group_cells(file: SweepFile, cells: Sequence[Cell], varied: Sequence[str]) -> None:
    """Set each cell's `group`. Without `across`, a cell is alone in it."""
    groups: defaultdict[Hashable, list[int]] = defaultdict(list)
    first_alike: dict[tuple[Hashable, str], Cell] = {}
    for number, cell in enumerate(cells):
        if not (cell.search and cell.search.across):
            groups[number].append(number)
            continue
        free = {*cell.search.across, *cell.search.space}
        others = {key: _values(cell, key) for key in ("protocol", *varied) if key not in free}
        rest = frozenset((key, values) for key, values in others.items() if values)
        groups[rest, cell.search_identity()].append(number)
        first = first_alike.setdefault((rest, next(iter(cell.variants), "")), cell)
        if first.search_identity() != cell.search_identity():
            raise file.origin.error(
                f"search.across: the cells {first} and {cell} cannot share a point. They need the same "
                "searched keys and objectives, and with halving the same steps.",
                cell.places["search.across"],
            )
    for numbers in map(tuple, groups.values()):
        for number in numbers:
            cells[number].group = numbers
    _check_keys(file, cells, varied)


def _values(cell: Cell, key: str) -> frozenset[str]:
    """Return the values of a key at the cell's points. There are none if it does not apply."""
    flats = (probe.flat() for probe in cell.probes)
    return frozenset(json.dumps(flat[key], sort_keys=True) for flat in flats if key in flat)


def _check_keys(file: SweepFile, cells: Sequence[Cell], varied: Sequence[str]) -> None:
    """Refuse a key of `across` in which the cells of no group differ."""
    written = {key: cell for cell in cells if cell.search for key in cell.search.across}
    for key, cell in written.items():
        groups = {other.group for other in cells if other.search and key in other.search.across}
        if all(len({_values(cells[number], key) for number in group}) == 1 for group in groups):
            advice = "If other keys change with it, list them too."
            if key not in varied:
                fixed = [name for name in varied if cell.search and name not in cell.search.space]
                advice = f"It takes the keys that a grid or a variant sets. {choices(key, fixed)}"
            raise file.origin.error(
                f"search.across: {key!r:.80} tells no otherwise equal searched cells apart. {advice}",
                cell.places["search.across"],
            )

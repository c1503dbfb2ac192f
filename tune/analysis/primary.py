"""Comparisons that are averaged over pairs of cells and tested as one family, such as the primary ones."""

from collections.abc import Iterator, Sequence
from typing import Any

from tune.analysis.cell_results import CellResults, caveats
from tune.analysis.effects import pooled
from tune.analysis.frames import Row
from tune.analysis.statistics import LATER_COLUMNS, paired
from tune.records.manifest import Manifest, PrimaryEntry
from tune.records.metrics import Metric

UNDEFINED = "metric is undefined"
COLUMNS: dict[str, Any] = {
    **{"cells": str, "against": str, "metric": str, "pairs": int, "n": "Int64"},
    **dict.fromkeys(("diff", "low", "high", "p", "p_holm"), float),
    **{"verdict": str, "caveats": str},
    **LATER_COLUMNS,
}


def metric_of(entry: PrimaryEntry, cells: Sequence[CellResults]) -> Metric:
    return cells[entry.pairs[0][0]].metric(entry.metric)


def comparisons(
    entries: Sequence[PrimaryEntry], cells: Sequence[CellResults], manifest: Manifest
) -> Iterator[Row]:
    """Test the comparisons as one family.

    One that cannot be tested still counts, so that a failure helps no other.
    """
    rows, family = [], []
    for entry in entries:
        pairs = [(cells[one], cells[other]) for one, other in entry.pairs]
        scores = [(one.scores(entry.metric), other.scores(entry.metric)) for one, other in pairs]
        complete = all(cell.complete for pair in pairs for cell in pair)
        lack = "no seeds in common" if all(map(all, scores)) else UNDEFINED
        family.append(pooled(scores) if complete else ({}, {}))
        rows.append(
            {"cells": cells[0].names.within(entry.cells), "against": cells[0].names.within(entry.against)}
            | {"metric": entry.metric, "pairs": len(pairs)}
            | {"verdict": lack if complete else "incomplete", "caveats": caveats(pairs, entry.metric)}
        )
    margins = [manifest.margin_of(metric_of(entry, cells)) for entry in entries]
    for row, result in zip(rows, paired(family, margins, size=len(family)), strict=True):
        yield row | vars(result) | {"verdict": result.verdict} if result else row

"""Each cell's difference from its baseline."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tune.analysis.cell_results import CellResults, caveats
from tune.analysis.statistics import paired
from tune.planning.matching import baselines_for
from tune.records.metrics import CORE

FIGURES = ("diff", "low", "high", "p", "p_holm")
BASELINE_INCOMPLETE = "baseline is incomplete"


def columns(metrics: Iterable[str]) -> dict[str, Any]:
    """`unseen_acc` has caveats of its own, since no other metric depends on `unseen`."""
    return {
        f"{metric}_{part}": float if part in FIGURES else str
        for metric in metrics
        for part in (*FIGURES, "verdict", *["caveats"] * (metric == "unseen_acc"))
    }


COLUMNS: dict[str, Any] = {"baseline": str, "paired_n": "Int64", **columns(CORE), "caveats": str}


def differences(
    cells: Sequence[CellResults],
    selector: Mapping[str, Any],
    metrics: Iterable[str],
    own: Mapping[int, list[int]],
) -> list[dict[str, Any]]:
    """A row for each cell. Only complete cells are compared: surviving seeds are a biased sample.

    In a table of several sweeps, `own` has the baselines within a cell's own sweep, which come first.
    """
    rows: list[dict[str, Any]] = [{"acc_verdict": "baseline"} for _ in cells]
    pairs = []
    for cell, matching in baselines_for(cells, selector).items():
        row, found = rows[cell.number], [cells[number] for number in own.get(cell.number, ())] or matching
        if len(found) != 1:
            row["acc_verdict"] = "matches several baselines" if found else "matches no baseline"
            continue
        row |= {
            "baseline": found[0].name,
            "acc_verdict": BASELINE_INCOMPLETE if cell.complete else "incomplete",
        }
        if cell.complete and found[0].complete:
            row |= {"acc_verdict": "no seeds in common", "caveats": caveats([(cell, found[0])])}
            pairs.append((cell, found[0]))
    for metric in metrics:
        family = paired([(cell.scores(metric), other.scores(metric)) for cell, other in pairs])
        for (cell, other), result in zip(pairs, family, strict=True):
            if result:
                figures = {f"{metric}_{part}": getattr(result, part) for part in (*FIGURES, "verdict")}
                if metric == "unseen_acc":
                    figures[f"{metric}_caveats"] = caveats([(cell, other)], metric)
                rows[cell.number] |= figures | {"paired_n": result.n}
    return rows

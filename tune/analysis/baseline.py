"""Each cell's difference from its baseline."""

from collections.abc import Mapping, Sequence
from typing import Any

from tune.analysis.cell_results import METRICS, CellResults, caveats
from tune.analysis.statistics import paired
from tune.planning.matching import baselines_for

FIGURES = ("diff", "low", "high", "p", "p_holm")
COLUMNS: dict[str, Any] = {"baseline": str, "paired_n": "Int64"} | {
    f"{metric}_{part}": str if part == "verdict" else float
    for metric in METRICS
    for part in (*FIGURES, "verdict")
}
COLUMNS["caveats"] = str


def differences(cells: Sequence[CellResults], selector: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The `COLUMNS` of each cell. Only complete cells are compared: surviving seeds are a biased sample."""
    rows: list[dict[str, Any]] = [{"acc_verdict": "baseline"} for _ in cells]
    pairs = []
    for cell, found in baselines_for(cells, selector).items():
        row = rows[cell.number]
        if len(found) != 1:
            row["acc_verdict"] = "matches several baselines" if found else "matches no baseline"
            continue
        row |= {"baseline": found[0].name, "acc_verdict": "incomplete"}
        if cell.complete and found[0].complete:
            row |= {"acc_verdict": "no seeds in common", "caveats": caveats([(cell, found[0])])}
            pairs.append((cell, found[0]))
    for metric in METRICS:
        family = paired([(cell.scores(metric), other.scores(metric)) for cell, other in pairs])
        for (cell, _), result in zip(pairs, family, strict=True):
            if result:
                own = {f"{metric}_{part}": getattr(result, part) for part in (*FIGURES, "verdict")}
                rows[cell.number] |= own | {"paired_n": result.n}
    return rows

"""Each cell's difference from its baseline."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tune.analysis.cell_results import SWEEP, CellResults, caveats
from tune.analysis.statistics import LATER_COLUMNS, in_families
from tune.planning.matching import ORDER, baselines_for
from tune.records.manifest import Manifest
from tune.records.metrics import Metric

STATISTICS = ("diff", "low", "high", "p", "p_holm")
BASELINE_INCOMPLETE = "baseline is incomplete"
SEVERAL_KEYS = "several keys"


def columns(metrics: Iterable[str]) -> dict[str, Any]:
    """Return the types of the columns for each metric.

    `unseen_acc` has caveats of its own, since no other metric depends on `unseen`.
    """
    return {
        f"{metric}_{part}": float if part in STATISTICS else str
        for metric in metrics
        for part in (*STATISTICS, "verdict", *(["caveats"] if metric == "unseen_acc" else []))
    }


def later_columns(metrics: Iterable[str]) -> dict[str, Any]:
    return {f"{metric}_{part}": kind for metric in metrics for part, kind in LATER_COLUMNS.items()}


def first_columns(metrics: Iterable[str]) -> dict[str, Any]:
    return {"baseline": str, "paired_n": "Int64", **columns(metrics), "caveats": str}


def verdict_column(cell: CellResults) -> str:
    """Return the column that also says why a cell is not compared at all."""
    return f"{cell.lead.name}_verdict"


def partners(
    cells: Sequence[CellResults], manifest: Manifest, local: Mapping[int, list[int]]
) -> dict[CellResults, list[CellResults]]:
    """Map each cell that is no baseline to its baselines.

    In a table of several sweeps, `local` has the baselines within a cell's own sweep, which come first.
    """
    return {
        cell: [cells[number] for number in local.get(cell.number, ())] or matching
        for cell, matching in baselines_for(cells, manifest.baseline).items()
    }


def differences(
    cells: Sequence[CellResults],
    manifest: Manifest,
    metrics: Iterable[Metric],
    local: Mapping[int, list[int]],
) -> list[dict[str, Any]]:
    """Return a row for each cell. Only complete cells are compared: surviving seeds are a biased sample."""
    rows: list[dict[str, Any]] = [{verdict_column(cell): "baseline"} for cell in cells]
    pairs = []
    for cell, baselines in partners(cells, manifest, local).items():
        row = rows[cell.number]
        if len(baselines) != 1:
            row[verdict_column(cell)] = "matches several baselines" if baselines else "matches no baseline"
            continue
        row |= {
            "baseline": baselines[0].name,
            verdict_column(cell): BASELINE_INCOMPLETE if cell.complete else "incomplete",
        }
        if cell.complete and baselines[0].complete:
            row |= {verdict_column(cell): "no seeds in common", "caveats": caveats([(cell, baselines[0])])}
            row["family"] = _family(cell, baselines[0])
            pairs.append((cell, baselines[0]))
    for metric in metrics:
        name, having = metric.name, [(cell, other) for cell, other in pairs if cell.has(metric)]
        questions = [(cell.protocol, rows[cell.number]["family"]) for cell, _ in having]
        scores = [(cell.scores(name), other.scores(name)) for cell, other in having]
        results = in_families(scores, questions, manifest.margin_of(metric))
        for (cell, other), result in zip(having, results, strict=True):
            if result:
                parts = *STATISTICS, "verdict", *LATER_COLUMNS
                statistics = {f"{name}_{part}": getattr(result, part) for part in parts}
                if name == "unseen_acc":
                    statistics[f"{name}_caveats"] = caveats([(cell, other)], name)
                rows[cell.number] |= statistics | {"paired_n": result.n}
    return rows


def _family(cell: CellResults, other: CellResults) -> str:
    """Return the key that they differ in. Comparisons that have no single key share one family."""
    keys = {key for key, value in cell.swept.items() if other.swept.get(key, value) != value}
    keys -= {ORDER} if "domains" in keys else set()
    keys = keys - {SWEEP} or keys
    return keys.pop() if len(keys) == 1 else SEVERAL_KEYS

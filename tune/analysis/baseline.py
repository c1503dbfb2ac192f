"""Each cell's difference from its baseline."""

from collections.abc import Mapping, Sequence
from typing import Any

from seqml.errors import InputError
from tune.analysis.outcomes import METRICS, ORDER, Matcher, Outcome, caveats, values_of
from tune.analysis.statistics import paired
from tune.text import choices, label

FIGURES = ("diff", "low", "high", "p", "p_holm")
COLUMNS: dict[str, Any] = {"baseline": str, "paired_n": "Int64"} | {
    f"{metric}_{part}": str if part == "verdict" else float
    for metric in METRICS
    for part in (*FIGURES, "verdict")
}
COLUMNS["caveats"] = str


def selected(cells: Sequence[Outcome], selector: Mapping[str, Any]) -> list[Outcome]:
    def has(cell: Outcome, key: str, value: Any) -> bool:
        if key == "variant":
            return value in cell.variants
        return key in cell.settings and key not in cell.searched and cell.settings[key] == value

    return [cell for cell in cells if selector and all(has(cell, *item) for item in selector.items())]


def candidates(cells: Sequence[Outcome], selector: Mapping[str, Any]) -> dict[Outcome, list[Outcome]]:
    """For each cell that is no baseline, the baselines that match it on every key that they share."""
    baselines = dict.fromkeys(selected(cells, selector))
    ignored = set(selector) - {"protocol"}
    if "variant" in selector:
        # What all of a variant's cells have in common is what the other variants change.
        telling = values_of(baselines).keys() | {"protocol"}
        telling |= {"domains"} if ORDER in telling else set()
        ignored |= {key for cell in baselines for key in cell.swept} - telling
    match = Matcher(baselines, ignored)
    return {cell: match(cell) for cell in cells if cell not in baselines}


def check(cells: Sequence[Outcome], selector: Mapping[str, Any]) -> None:
    known = dict.fromkeys(["variant", *(key for cell in cells for key in cell.settings)])
    for key in selector:
        if key not in known:
            raise InputError(f"baseline: no cell has the key {key!r}. {choices(key, known)}")
    if not selected(cells, selector):
        raise InputError(f"baseline: no cell has {label(None, dict(selector))}")
    for cell, found in candidates(cells, selector).items():
        # Joint training stands beside every order, and naming one would mislead for all other cells.
        if len(found) > 1 and (keys := list(values_of(found))) != [ORDER]:
            missing = ", ".join("domains" if key == ORDER else key for key in keys) or "variant"
            raise InputError(
                f"baseline: it is ambiguous for the cell {cell.name}, which matches both {found[0].name} "
                f"and {found[1].name}. Add {missing} to the baseline."
            )


def differences(cells: Sequence[Outcome], selector: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The `COLUMNS` of each cell. Only complete cells are compared: surviving seeds are a biased sample."""
    rows: list[dict[str, Any]] = [{"acc_verdict": "baseline"} for _ in cells]
    pairs = []
    for cell, found in candidates(cells, selector).items():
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

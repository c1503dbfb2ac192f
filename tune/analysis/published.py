"""The published result for a cell, and what keeps the two from being compared."""

import csv
import re
from functools import cache
from importlib.resources import files
from typing import Any

from seqml.config.keys import SHAPE
from seqml.protocols.resolving import resolve
from tune.analysis.cell_results import CellResults

CREDITS = {
    None: "“Towards learning to remember in meta learning of sequential domains”",
    "sgd": "the code of OML (Javed and White, 2019), as run in numenta/nupic.research, to a whole point",
} | dict.fromkeys(("gemcl", "prototypes"), "Banayeeanzade et al. (2021), in aminbana/GeMCL")
"""By inner learner."""
METRICS = ("acc", "acc_std", "bwt", "bwt_std")
COLUMNS: dict[str, Any] = {
    "published_table": "Int64",
    **{f"published_{name}": float for name in METRICS},
    "incomparable": str,
}

LEAST_IN_COMMON = 3
"""Of five domains: a sweep with stand-ins for two still shows the row that it imitates."""
STRENGTHS = (5, 10, 50, 100, 500, 1000, 5000)
NO_HEADS = {"trunk_norm": "shared_bn", "heads": "shared", "bn_eval": "batch"}
RELEASED_NETWORKS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("sequential", "agem", "mer"), NO_HEADS),
    "hat": {"trunk_norm": "shared_bn"},
    "ucb": {"trunk_norm": "shared_bn", "filters": 40},
}
"""Protonet's, in the authors' code. For other rows the paper's description is all there is."""
SIX_HUNDRED = {"labels": "growing", "image_size": 84, "eval_length": 600, "eval_ways": 1, "eval_queries": 5}
TRAINING = {"shots": 5, "steps": 20_000, "meta_batch": 1, "objective": "final"}
GEMCL = TRAINING | {"ways": 20, "queries": 15, "length": 1, "schedule": "halving"}
OML = TRAINING | {
    **{"backbone": "oml", "backbone.width": 256, "backbone.frozen": False, "filters": None, "depth": None},
    **{"inner.adapt": "head", "inner.batch": 1, "inner_steps": 1, "inner_lr": 0.03, "lr": 1e-4},
    **{"meta_gradient": "second", "ways": 1, "queries": 5, "length": 3, "eval_runs": 50},
    "objective": "with images of other classes",
}
"""The authors' settings on 600 classes. No trial can have GeMCL's schedule, or OML's objective."""
UNCOMPARED = ("unseen", "forward", "score_every", "eval_lr_scale")
REASONS = ("data", "network", "budget", "settings")
KINDS = {
    **dict.fromkeys(("domains", "image_size", "rotations", "queries"), "data"),
    **dict.fromkeys(("backbone", "filters", "depth", "heads", "trunk_norm", "bn_eval"), "network"),
    **dict.fromkeys(("steps", "domain_steps", "meta_batch", "eval_tasks", "eval_runs"), "budget"),
}


def published_columns(cell: CellResults) -> dict[str, Any]:
    """Return the `COLUMNS` of the cell, or nothing if no row is its like."""
    settings = cell.settings
    if len(settings.get("domains", ())) != 5 and not cell.growing:
        return {}

    def in_common(order: list[str]) -> int:
        if not cell.ordered:
            return len({*order} & {*settings["domains"]})
        return sum(ours == theirs for ours, theirs in zip(settings["domains"], order, strict=True))

    rows = _rows().get(_identity(settings), [])
    if "domains" in settings:
        rows = sorted(rows, key=lambda candidate: -in_common(candidate[1]["domains"]))
        rows = [candidate for candidate in rows if in_common(candidate[1]["domains"]) >= LEAST_IN_COMMON]
    if not rows:
        return {}
    row, theirs = rows[0]
    reasons: dict[str, list[str]] = {kind: [] for kind in REASONS}
    defaults = {eval_key: settings[key] for key, eval_key in SHAPE.items() if key in settings}
    for key, value in theirs.items():
        allowed = STRENGTHS if key == "method.strength" else [value]
        allowed = [value, defaults[key]] if key in defaults and not cell.growing else allowed
        if settings.get(key) not in allowed and key not in UNCOMPARED:
            reasons[KINDS.get(key, "settings")].append(key)
    if any(result.origin.subsets for result in cell.done.values()):
        reasons["data"].append("subsets")
    if any(result.origin.own_splits for result in cell.done.values()):
        reasons["data"].append("splits")
    return {
        "published_table": int(row["table"]) if row["table"] else None,
        **{f"published_{name}": float(row[name]) for name in METRICS if row[name]},
        "incomparable": reasons_text(reasons) or None,
    }


def reasons_text(reasons: dict[str, list[str]]) -> str:
    return "; ".join(f"{kind} ({', '.join(dict.fromkeys(keys))})" for kind, keys in reasons.items() if keys)


def reasons_in(text: str) -> dict[str, list[str]]:
    return {kind: keys.split(", ") for kind, keys in re.findall(r"(\w+) \((.*?)\)", text)}


def _identity(settings: dict[str, Any]) -> tuple[Any, ...]:
    """Return what published rows are told apart by, but for the order."""
    if "dataset" in settings:
        classes = settings.get("eval_length", 0) * settings.get("eval_ways", 0)
        return *map(settings.get, ("dataset", "init", "inner", "inner.adapt", "eval_shots")), classes
    keys = ("learner", "method", "ways", "shots", "method.blocks", "method.memory_tasks")
    return *map(settings.get, keys), settings.get("method.inter_weight") == 0


@cache
def _rows() -> dict[tuple[Any, ...], list[tuple[dict[str, str], dict[str, Any]]]]:
    rows: dict[tuple[Any, ...], list[tuple[dict[str, str], dict[str, Any]]]] = {}
    for row in csv.DictReader((files("tune.presets") / "published.csv").read_text("utf-8").splitlines()):
        settings = _settings(row) if row["table"] else _tasks_settings(row)
        rows.setdefault(_identity(settings), []).append((row, settings))
    return rows


def _tasks_settings(row: dict[str, str]) -> dict[str, Any]:
    """Return those of a row on 600 classes. OML's backbone is not resolved, since that would load torch."""
    settings = SIX_HUNDRED | {"dataset": row["order"], "inner": row["learner"], "eval_runs": 100}
    settings["eval_shots"] = int(row["shots"])
    if row["variant"] == "untrained":
        untrained = resolve(settings | {"init": "random"}).flat()
        return {key: value for key, value in untrained.items() if key not in SHAPE}
    return resolve(settings).flat() | (OML if row["learner"] == "sgd" else GEMCL)


def _settings(row: dict[str, str]) -> dict[str, Any]:
    method = {"ours": "block-lr", "a-gem": "agem", "er-ringbuffer": "er"}.get(row["method"], row["method"])
    settings: dict[str, Any] = {
        "protocol": "domains",
        "domains": row["order"].replace("cifarfs", "cifar-fs").split(">"),
        "learner": row["learner"],
        "shots": int(row["shots"]),
        "method": method,
    }
    key, _, number = row["variant"].partition("=")
    if number:
        settings[{"blocks": "method.blocks", "memory": "method.memory_tasks"}[key]] = int(number)
    if key == "intra":
        settings["method.inter_weight"] = 0
    if row["learner"] == "protonet":
        settings |= RELEASED_NETWORKS.get(method, {})
    elif method == "joint":
        settings["steps"] = 4000
    return resolve(settings).flat()

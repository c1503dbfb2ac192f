"""A sweep's two tables, made from its manifest and the stored results alone."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tune.pooling import fit_decays
from tune.store import Record, Store
from tune.text import show

AVERAGED = ("acc", "bwt", "learning_acc", "val_acc", "val_bwt", "val_learning_acc", "tau", "val_tau")
DECAY = ("tau", "tau_bound", "tau_amplitude", "tau_rmse")
POOLED = (*DECAY, *(f"val_{name}" for name in DECAY))
METRICS = tuple(dict.fromkeys(("acc", "bwt", "tau", "val_acc", "val_bwt", "val_tau", *POOLED, *AVERAGED)))

PROBLEM = ("protocol", "dataset", "ways", "shots", "eval_length")
"""With the set of domains, what two cells must share for one to beat the other."""

Row = dict[str, Any]

_PENDING: Record = {"status": "pending", "metrics": {}, "provenance": {}, "seconds": None, "error": None}


@dataclass(frozen=True, eq=False)
class Tables:
    """`trials` has a row for each trial, and `summary` one for each cell."""

    trials: pd.DataFrame
    summary: pd.DataFrame
    _manifest: dict[str, Any] = field(repr=False)


def read_tables(store: Store, name: str) -> Tables:
    return _tabulate(store, store.sweep(name).manifest(), {})


def write_tables(store: Store, manifest: dict[str, Any], known: Mapping[str, Record]) -> Tables:
    """`known` holds results that need not be read again."""
    tables = _tabulate(store, manifest, known)
    folder = store.sweep(manifest["name"])
    folder.write("trials.csv", to_csv(tables.trials).encode())
    folder.write("summary.csv", to_csv(tables.summary).encode())
    return tables


def to_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def guard(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    texts = {name: frame[name].map(guard) for name in frame if not pd.api.types.is_numeric_dtype(frame[name])}
    text: str = frame.assign(**texts).to_csv(index=False, lineterminator="\n")
    return text


def _tabulate(store: Store, manifest: dict[str, Any], known: Mapping[str, Record]) -> Tables:
    trials: list[Row] = []
    summary: list[Row] = []
    finished: list[list[Record]] = []
    varied = manifest["varied"]
    for cell in manifest["cells"]:
        ids = [trial["trial_id"] for trial in cell["trials"]]
        records = [known.get(trial_id) or store.result(trial_id) or _PENDING for trial_id in ids]
        settings = cell["settings"]
        keys = {key: settings.get(key) for key in varied}
        shared = {"variant": next(iter(cell["variants"]), None), **keys, "notes": _notes(cell, records)}
        trials += [
            shared | trial | _trial(record) for trial, record in zip(cell["trials"], records, strict=True)
        ]
        done = [record for record in records if record["status"] == "done"]
        counts = {"n": len(done), "complete": len(done) == len(records)}
        summary.append(shared | counts | _averages(done))
        finished.append(done)
    _add_decays(manifest["cells"], finished, summary)
    _mark_best(manifest["cells"], summary)
    averages = [f"{metric}_{part}" for metric in AVERAGED for part in ("mean", "std")]
    trial_types = {
        **{"trial_id": str, "variant": str, "seed": int, "status": str},
        **dict.fromkeys(varied),
        **dict.fromkeys((*METRICS, "seconds"), float),
        **dict.fromkeys(("error", "code", "device", "notes"), str),
    }
    summary_types = {
        **{"variant": str, **dict.fromkeys(varied), "n": int},
        **dict.fromkeys((*averages, *POOLED), float),
        **{"complete": bool, "best": bool, "notes": str},
    }
    return Tables(_frame(trials, trial_types), _frame(summary, summary_types), manifest)


def _trial(record: Record) -> Row:
    provenance = record["provenance"]
    return {
        **record["metrics"],
        **{key: record[key] for key in ("status", "seconds", "error")},
        **{key: provenance.get(key) for key in ("code", "device")},
    }


def _notes(cell: dict[str, Any], records: list[Record]) -> str | None:
    """What a reader must know before trusting the cell's figures."""
    notes = []
    if short := Counter(record["status"] for record in records if record["status"] != "done"):
        notes.append(
            "incomplete: " + ", ".join(f"{number} {status}" for status, number in sorted(short.items()))
        )
    origins = [record["provenance"] for record in records if record["status"] == "done"]
    for key, note in (("code", "mixed code"), ("device", "mixed devices")):
        if len({origin.get(key) for origin in origins}) > 1:
            notes.append(note)
    if subsets := sorted({name for origin in origins for name in origin.get("subsets", ())}):
        notes.append("data subset: " + ", ".join(subsets))
    if others := cell["variants"][1:]:
        notes.append("also variant " + ", ".join(others))
    return "; ".join(notes) or None


def _averages(done: list[Record]) -> Row:
    """A metric that some seed lacks has no mean: the mean of the rest would be biased."""
    row: Row = {}
    for metric in AVERAGED:
        values = [record["metrics"].get(metric) for record in done]
        if values and None not in values:
            mean = row[f"{metric}_mean"] = math.fsum(values) / len(values)
            if len(values) > 1:
                row[f"{metric}_std"] = math.sqrt(
                    math.fsum((v - mean) ** 2 for v in values) / (len(values) - 1)
                )
    return row


def _add_decays(cells: list[dict[str, Any]], finished: list[list[Record]], summary: list[Row]) -> None:
    """A cell's decay is that of its curve averaged over seeds."""
    batches = defaultdict(list)
    for cell, done, row in zip(cells, finished, summary, strict=True):
        if len(done) == 1:
            row |= {name: done[0]["metrics"].get(name) for name in POOLED}
        elif done and "mean_curve" in done[0]:
            for prefix in ("", "val_"):
                curve = np.mean([record[f"{prefix}mean_curve"] for record in done], axis=0)
                batches[len(curve), cell["settings"]["ways"]].append((row, prefix, curve))
    for (_, ways), batch in batches.items():
        decays = fit_decays(np.array([curve for _, _, curve in batch]), ways)
        for (row, prefix, _), decay in zip(batch, decays, strict=True):
            figures = (decay.tau, decay.bound, decay.amplitude, decay.rmse)
            row |= {prefix + name: value for name, value in zip(DECAY, figures, strict=True)}


def _mark_best(cells: list[dict[str, Any]], summary: list[Row]) -> None:
    """The highest mean ACC among the complete cells that face one problem, if several cells face it."""
    problems = defaultdict(list)
    for cell, row in zip(cells, summary, strict=True):
        settings = cell["settings"]
        problems[(*map(settings.get, PROBLEM), *sorted(settings.get("domains", ())))].append(row)
    for rows in problems.values():
        top = max((row["acc_mean"] for row in rows if row["complete"]), default=None)
        for row in rows:
            row["best"] = len(rows) > 1 and row["complete"] and row["acc_mean"] == top


def _frame(rows: list[Row], types: dict[str, Any]) -> pd.DataFrame:
    """A column whose type is None holds a setting."""
    columns = {}
    for name, kind in types.items():
        values = [row.get(name) for row in rows]
        columns[name] = _setting(values) if kind is None else pd.Series(values, dtype=_DTYPES[kind])
    return pd.DataFrame(columns)


_DTYPES = {str: "string", int: "int64", float: "float64", bool: "bool"}


def _setting(values: list[Any]) -> pd.Series:
    kinds = {type(value) for value in values if value is not None}
    if kinds in ({int}, {bool}):
        return pd.Series(values, dtype="Int64" if kinds == {int} else "boolean")
    if kinds <= {int, float}:
        return pd.Series(values, dtype="float64")
    return pd.Series([None if value is None else show(value) for value in values], dtype="string")

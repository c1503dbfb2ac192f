"""A sweep's tables, made from its manifest and the stored results alone."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tune.analysis import baseline, decay, effects, published
from tune.analysis.outcomes import Outcome
from tune.pooling import fit_decays
from tune.search.history import History
from tune.search.spec import OBJECTIVES
from tune.store import Record, Store
from tune.text import show

AVERAGED = ("acc", "bwt", "learning_acc", "val_acc", "val_bwt", "val_learning_acc", "tau", "val_tau")
DECAY = ("tau", "tau_bound", "tau_amplitude", "tau_rmse")
POOLED = (*DECAY, *(f"val_{name}" for name in DECAY))
METRICS = tuple(dict.fromkeys(("acc", "bwt", "tau", "val_acc", "val_bwt", "val_tau", *POOLED, *AVERAGED)))

Row = dict[str, Any]

_PENDING: Record = {"status": "pending", "metrics": {}, "provenance": {}, "seconds": None, "error": None}


@dataclass(frozen=True, eq=False)
class Tables:
    """A row for each trial, for each cell, and for each point that a search has proposed."""

    trials: pd.DataFrame
    summary: pd.DataFrame
    points: pd.DataFrame
    _manifest: dict[str, Any] = field(repr=False)
    """In step with `summary`: a searched cell has the settings and the trials that it is reported by."""
    _histories: dict[int, History] = field(repr=False)
    """By the cell's row in `summary`."""
    _outcomes: list[Outcome] = field(repr=False)
    _sizes: list[int] = field(repr=False)
    """How many rows of `trials` each cell has."""
    _store: Store = field(repr=False)

    @cached_property
    def effects(self) -> pd.DataFrame:
        """What each swept key does to each metric, between cells that are otherwise equal."""
        reference = next(iter(baseline.selected(self._outcomes, self._manifest["baseline"])), None)
        return _frame(effects.effects(self._outcomes, reference), effects.EFFECT_COLUMNS)

    @cached_property
    def orders(self) -> pd.DataFrame:
        """Each method's spread across the orders of its domains."""
        return _frame(list(effects.order_spreads(self._outcomes)), effects.ORDER_COLUMNS)

    @cached_property
    def decay(self) -> pd.DataFrame:
        """Each `tasks` cell's decay fit, with bootstrap intervals."""
        return _frame(list(decay.decays(self._store, self._outcomes, self._rows)), decay.COLUMNS)

    @cached_property
    def _rows(self) -> list[Row]:
        rows: list[Row] = self.summary.to_dict("records")
        return rows


def read_tables(store: Store, name: str) -> Tables:
    return _tabulate(store, store.sweep(name).manifest(), {})


def write_tables(store: Store, manifest: dict[str, Any], known: Mapping[str, Record]) -> Tables:
    """`known` holds results that need not be read again."""
    tables = _tabulate(store, manifest, known)
    folder = store.sweep(manifest["name"])
    folder.write("trials.csv", to_csv(tables.trials).encode())
    folder.write("summary.csv", to_csv(tables.summary).encode())
    if tables._histories:
        folder.write("points.csv", to_csv(tables.points).encode())
    return tables


def to_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def guard(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    texts = {name: frame[name].map(guard) for name in frame if not pd.api.types.is_numeric_dtype(frame[name])}
    text: str = frame.assign(**texts).to_csv(index=False, lineterminator="\n")
    return text


def _tabulate(store: Store, manifest: dict[str, Any], known: Mapping[str, Record]) -> Tables:
    ids = {trial["trial_id"] for cell in manifest["cells"] for trial in cell["trials"]}
    results = {trial_id: known.get(trial_id) or store.result(trial_id) or _PENDING for trial_id in ids}
    histories = {n: History(cell, results) for n, cell in enumerate(manifest["cells"]) if "search" in cell}
    cells: list[dict[str, Any]] = []
    trials: list[Row] = []
    summary: list[Row] = []
    points: list[Row] = []
    outcomes: list[Outcome] = []
    varied = manifest["varied"]
    for number, whole in enumerate(manifest["cells"]):
        history = histories.get(number)
        cell = history.reported() if history else whole
        records = [results[trial["trial_id"]] for trial in cell["trials"]]
        done = [record for record in records if record["status"] == "done"]
        # Every point had a say in the choice, so the marks of all of them are the cell's.
        sources = [results[trial["trial_id"]] for trial in whole["trials"]]
        notes = [*(history.notes() if history else []), *_notes(cell, records, sources)]
        shared = {
            "cell": number,
            "variant": next(iter(cell["variants"]), None),
            "notes": "; ".join(notes) or None,
        }
        keys = {key: cell["settings"].get(key) for key in varied}
        own = (
            [{key: point.settings.get(key) for key in varied} for point in history.points] if history else []
        )
        reported = {trial["trial_id"] for trial in cell["trials"]}
        for trial, record in zip(whole["trials"], sources, strict=True):
            row = shared | (own[trial["point"]] if history else keys) | trial | _trial(record)
            trials.append(row | {"reported": trial["trial_id"] in reported})
        complete = 0 < len(done) == len(records) and (history is None or history.finished)
        counts = {"n": len(done), "complete": complete, "point": history and history.chosen}
        summary.append(shared | keys | counts | _averages(done))
        if history:
            points += [shared | mine | row for mine, row in zip(own, _points(history), strict=True)]
        cells.append(cell)
        outcomes.append(Outcome.of(number, cell, varied, results, complete))
    _add_decays(outcomes, summary)
    _mark_best(outcomes, summary)
    compared = _add_comparisons(outcomes, summary, manifest["baseline"])
    searched = {"cell": int, "point": "Int64"} if histories else {}
    averages = [f"{metric}_{part}" for metric in AVERAGED for part in ("mean", "std")]
    trial_types = {
        **{"trial_id": str, "variant": str, "seed": int, "status": str},
        **dict.fromkeys(varied),
        **dict.fromkeys((*METRICS, "seconds"), float),
        **dict.fromkeys(("error", "code", "device", "notes"), str),
        **(searched and searched | {"reported": bool}),
    }
    summary_types = {
        **{"variant": str, **dict.fromkeys(varied), "n": int},
        **dict.fromkeys((*averages, *POOLED), float),
        **{"complete": bool, "best": bool, "notes": str},
        **searched,
        **compared,
    }
    maximized = {name for history in histories.values() for name in history.search["maximize"]}
    point_types = {
        **{"cell": int, "point": int, "variant": str, **dict.fromkeys(varied), "status": str, "n": int},
        **{name: float for name in OBJECTIVES if name in maximized},
        **{"pareto": bool, "chosen": bool, "notes": str},
    }
    frames = _frame(trials, trial_types), _frame(summary, summary_types), _frame(points, point_types)
    sizes = [len(cell["trials"]) for cell in manifest["cells"]]
    return Tables(*frames, manifest | {"cells": cells}, histories, outcomes, sizes, store)


def _points(history: History) -> list[Row]:
    """What the search saw of each point, which is no test figure."""
    front = set(history.front)
    return [
        {
            "point": number,
            "status": point.status,
            "n": point.seeds_done,
            **dict(zip(history.search["maximize"], point.score or (), strict=False)),
            "pareto": number in front,
            "chosen": number == history.chosen,
        }
        for number, point in enumerate(history.points)
    ]


def _trial(record: Record) -> Row:
    provenance = record["provenance"]
    return {
        **record["metrics"],
        **{key: record[key] for key in ("status", "seconds", "error")},
        **{key: provenance.get(key) for key in ("code", "device")},
    }


def _notes(cell: dict[str, Any], records: list[Record], sources: list[Record]) -> list[str]:
    """What a reader must know before trusting the cell's figures."""
    notes = []
    if short := Counter(record["status"] for record in records if record["status"] != "done"):
        notes.append(
            "incomplete: " + ", ".join(f"{number} {status}" for status, number in sorted(short.items()))
        )
    origins = [record["provenance"] for record in sources if record["status"] == "done"]
    for key, note in (("code", "mixed code"), ("device", "mixed devices")):
        if len({origin.get(key) for origin in origins}) > 1:
            notes.append(note)
    if subsets := sorted({name for origin in origins for name in origin.get("subsets", ())}):
        notes.append("data subset: " + ", ".join(subsets))
    if others := cell["variants"][1:]:
        notes.append("also variant " + ", ".join(others))
    return notes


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


def _add_decays(cells: list[Outcome], summary: list[Row]) -> None:
    """A cell's decay is that of its curve averaged over seeds."""
    batches = defaultdict(list)
    for cell, row in zip(cells, summary, strict=True):
        done = list(cell.done.values())
        if len(done) == 1:
            row |= {name: done[0]["metrics"].get(name) for name in POOLED}
        elif done and "mean_curve" in done[0]:
            for prefix in ("", "val_"):
                curve = np.mean([record[f"{prefix}mean_curve"] for record in done], axis=0)
                batches[len(curve), cell.settings["ways"]].append((row, prefix, curve))
    for (_, ways), batch in batches.items():
        decays = fit_decays(np.array([curve for _, _, curve in batch]), ways)
        for (row, prefix, _), fit in zip(batch, decays, strict=True):
            figures = (fit.tau, fit.bound, fit.amplitude, fit.rmse)
            row |= {prefix + name: value for name, value in zip(DECAY, figures, strict=True)}


def _mark_best(cells: list[Outcome], summary: list[Row]) -> None:
    """The highest mean ACC among the complete cells that face one problem, if several cells face it."""
    problems = defaultdict(list)
    for cell, row in zip(cells, summary, strict=True):
        problems[cell.problem].append(row)
    for rows in problems.values():
        top = max((row["acc_mean"] for row in rows if row["complete"]), default=None)
        for row in rows:
            row["best"] = len(rows) > 1 and row["complete"] and row["acc_mean"] == top


def _add_comparisons(cells: list[Outcome], summary: list[Row], selector: Mapping[str, Any]) -> dict[str, Any]:
    """With the baseline and with the published figures. Returns the columns that the sweep has a use for."""
    if selector:
        for row, difference in zip(summary, baseline.differences(cells, selector), strict=True):
            row |= difference
    theirs = [published.beside(cell) for cell in cells]
    for row, figures in zip(summary, theirs, strict=True):
        row |= figures
    return (baseline.COLUMNS if selector else {}) | (published.COLUMNS if any(theirs) else {})


def _frame(rows: list[Row], types: dict[str, Any]) -> pd.DataFrame:
    """A column whose type is None holds a setting."""
    columns = {}
    for name, kind in types.items():
        values = [row.get(name) for row in rows]
        columns[name] = _setting(values) if kind is None else pd.Series(values, dtype=_DTYPES[kind])
    return pd.DataFrame(columns)


_DTYPES = {str: "string", int: "int64", float: "float64", bool: "bool", "Int64": "Int64"}


def _setting(values: list[Any]) -> pd.Series:
    kinds = {type(value) for value in values if value is not None}
    if kinds in ({int}, {bool}):
        return pd.Series(values, dtype="Int64" if kinds == {int} else "boolean")
    if kinds <= {int, float}:
        return pd.Series(values, dtype="float64")
    return pd.Series([None if value is None else show(value) for value in values], dtype="string")

"""A sweep's tables, made from its manifest and the stored results alone."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from seqml.metrics import Decay, fit_decays
from tune.analysis import baseline, decay, effects, published
from tune.analysis.outcomes import Outcome, data_names
from tune.records.manifest import CellEntry, Manifest
from tune.records.results import StoredResult, mixed
from tune.search.history import History
from tune.search.spec import OBJECTIVES
from tune.store import Store
from tune.sweepfolder import SweepFolder
from tune.text import count, show, valid_utf8

AVERAGED = ("acc", "bwt", "learning_acc", "val_acc", "val_bwt", "val_learning_acc", "tau", "val_tau")
DECAY = ("tau", "tau_bound", "tau_amplitude", "tau_rmse")
POOLED = (*DECAY, *(f"val_{name}" for name in DECAY))
METRICS = tuple(dict.fromkeys(("acc", "bwt", "tau", "val_acc", "val_bwt", "val_tau", *POOLED, *AVERAGED)))

Row = dict[str, Any]
Key = TypeVar("Key")
Results = Mapping[str, StoredResult]


@dataclass(frozen=True, eq=False)
class Tables:
    """A row for each trial, for each cell, and for each point that a search has proposed."""

    trials: pd.DataFrame
    summary: pd.DataFrame
    points: pd.DataFrame
    _manifest: Manifest = field(repr=False)
    """In step with `summary`: a searched cell has the settings and the trials that it is reported by."""
    _histories: dict[int, History] = field(repr=False)
    """By the cell's row in `summary`."""
    _outcomes: list[Outcome] = field(repr=False)
    _sizes: list[int] = field(repr=False)
    """How many rows of `trials` each cell has."""
    _store: Store = field(repr=False)
    _folder: SweepFolder = field(repr=False)

    @cached_property
    def effects(self) -> pd.DataFrame:
        """What each swept key does to each metric, between cells that are otherwise equal."""
        reference = next(iter(baseline.selected(self._outcomes, self._manifest.baseline)), None)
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
    return _tabulate(store, store.sweep(name), store.manifest(name), {})


def write_tables(store: Store, folder: SweepFolder, manifest: Manifest, known: Results) -> Tables:
    """`known` holds results that need not be read again."""
    tables = _tabulate(store, folder, manifest, known)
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


def _tabulate(store: Store, folder: SweepFolder, manifest: Manifest, known: Results) -> Tables:
    stored = {
        trial_id: known.get(trial_id) or store.trial(trial_id).reported(manifest.results.get(trial_id))
        for trial_id in manifest.trial_ids()
    }
    histories = {
        n: History(cell, cell.search, stored) for n, cell in enumerate(manifest.cells) if cell.search
    }
    cells = [histories[n].reported() if n in histories else cell for n, cell in enumerate(manifest.cells)]
    results = {**stored, **_refitted(manifest, histories, stored)}
    outcomes = _outcomes(cells, histories, manifest.varied, results)
    rivals = defaultdict[Hashable, list[StoredResult]](list)
    for outcome in outcomes:
        rivals[outcome.problem] += outcome.done.values()
    across = {problem: mixed(own) for problem, own in rivals.items()}
    trials: list[Row] = []
    summary: list[Row] = []
    points: list[Row] = []
    varied = manifest.varied
    for whole, cell, outcome in zip(manifest.cells, cells, outcomes, strict=True):
        history = histories.get(outcome.number)
        # Every point had a say in the choice, so the marks of all of them are the cell's.
        sources = [results[trial.trial_id] for trial in whole.trials]
        marks = _notes(cell, results, sources, across[outcome.problem] if outcome.done else [])
        notes = "; ".join([*(history.notes() if history else []), *marks])
        shared = {"cell": outcome.number, "variant": cell.variant, "notes": notes or None}
        keys = {key: cell.settings.get(key) for key in varied}
        own = [{key: each.settings.get(key) for key in varied} for each in history.points] if history else []
        reported = {trial.trial_id for trial in cell.trials}
        for trial, result in zip(whole.trials, sources, strict=True):
            row = shared | (keys if trial.point is None else own[trial.point]) | vars(trial) | _trial(result)
            trials.append(row | {"reported": trial.trial_id in reported})
        counts = {"n": len(outcome.done), "complete": outcome.complete, "point": history and history.chosen}
        summary.append(shared | keys | counts | _averages(list(outcome.done.values())))
        if history:
            points += [shared | mine | row for mine, row in zip(own, _points(history), strict=True)]
    _add_decays(outcomes, summary)
    _mark_best(outcomes, summary)
    compared = _add_comparisons(outcomes, summary, manifest.baseline)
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
    maximized = {name for history in histories.values() for name in history.search.maximize}
    point_types = {
        **{"cell": int, "point": int, "variant": str, **dict.fromkeys(varied), "status": str, "n": int},
        **{name: float for name in OBJECTIVES if name in maximized},
        **{"pareto": bool, "chosen": bool, "notes": str},
    }
    frames = _frame(trials, trial_types), _frame(summary, summary_types), _frame(points, point_types)
    sizes = [len(cell.trials) for cell in manifest.cells]
    return Tables(
        *frames, manifest.model_copy(update={"cells": cells}), histories, outcomes, sizes, store, folder
    )


def _points(history: History) -> list[Row]:
    """What the search saw of each point, which is no test figure."""
    front = set(history.front)
    return [
        {
            "point": number,
            "status": point.status,
            "n": point.seeds_done,
            **dict(zip(history.search.maximize, point.score or (), strict=False)),
            "pareto": number in front,
            "chosen": number == history.chosen,
        }
        for number, point in enumerate(history.points)
    ]


def _outcomes(
    cells: list[CellEntry], histories: Mapping[int, History], varied: list[str], results: Results
) -> list[Outcome]:
    outcomes, aliases, spellings = [], dict[str, str](), dict[str, str]()
    for number, cell in enumerate(cells):
        own = {trial.seed: results[trial.trial_id] for trial in cell.trials}
        done = {seed: result for seed, result in own.items() if result.status == "done"}
        for result in list(done.values())[:1]:
            names = dict.fromkeys(data_names(cell.settings))
            for name, fingerprint in zip(names, result.origin.fingerprints, strict=False):
                aliases.setdefault(name, spellings.setdefault(fingerprint, aliases.get(name, name)))
        complete = 0 < len(done) == len(own) and (number not in histories or histories[number].finished)
        searched = tuple(cell.search.space) if cell.search else ()
        described = cell.variants, cell.axes, cell.settings, varied, searched, cell.ordered
        outcomes.append(Outcome(number, *described, done, complete, aliases))
    return outcomes


def _refitted(manifest: Manifest, histories: Mapping[int, History], results: Results) -> Results:
    """The first release's results whose tau its solver got wrong. A search keeps the scores that it saw."""
    curves = {}
    for number, cell in enumerate(manifest.cells):
        for trial in cell.trials:
            if (result := results[trial.trial_id]).first_release:
                own = cell if trial.point is None else histories[number].points[trial.point]
                for prefix, curve in result.mean_curves.items():
                    curves[trial.trial_id, prefix] = curve, own.settings["ways"]
    refitted: dict[str, StoredResult] = {}
    for (trial_id, prefix), fit in _fits(curves).items():
        result, figures = refitted.get(trial_id) or results[trial_id], fit.figures(prefix)
        old, new = np.array([[result.metrics.get(name), value] for name, value in figures.items()], float).T
        if not np.allclose(old, new, rtol=1e-3, atol=1e-3, equal_nan=True):
            refitted[trial_id] = replace(result, metrics={**result.metrics, **figures})
    return refitted


def _fits(curves: Mapping[Key, tuple[Any, int]]) -> dict[Key, Decay]:
    """For each curve with its ways. Those of one shape are fitted together, which is far quicker."""
    batches = defaultdict(list)
    for key, (curve, ways) in curves.items():
        batches[len(curve), ways].append(key)
    return {
        key: fit
        for (_, ways), keys in batches.items()
        for key, fit in zip(keys, fit_decays(np.array([curves[key][0] for key in keys]), ways), strict=True)
    }


def _trial(result: StoredResult) -> Row:
    own = {"status": result.status, "seconds": result.seconds, "error": result.error}
    return {**result.metrics, **own, "code": result.origin.code, "device": result.origin.device}


def _notes(cell: CellEntry, results: Results, sources: list[StoredResult], across: list[str]) -> list[str]:
    """What a reader must know before trusting the cell's figures. `across` is what its rivals mix."""
    notes = []
    statuses = (results[trial.trial_id].status for trial in cell.trials)
    if short := Counter(status for status in statuses if status != "done"):
        notes.append("incomplete: " + ", ".join(f"{n} {status}" for status, n in sorted(short.items())))
    if damaged := sum(result.damaged for result in sources):
        notes.append(f"damaged or missing: {count(damaged, 'result')}")
    within = mixed(sources)
    notes += [*within, *(f"{mark} across cells" for mark in across if mark not in within)]
    if subsets := sorted({name for each in sources if each.status == "done" for name in each.origin.subsets}):
        notes.append("data subset: " + ", ".join(subsets))
    if others := cell.variants[1:]:
        notes.append("also variant " + ", ".join(others))
    return notes


def _averages(done: list[StoredResult]) -> Row:
    """A metric that some seed lacks has no mean: the mean of the rest would be biased."""
    row: Row = {}
    for metric in AVERAGED:
        values = [value for result in done if (value := result.metrics.get(metric)) is not None]
        if values and len(values) == len(done):
            mean = row[f"{metric}_mean"] = math.fsum(values) / len(values)
            if len(values) > 1:
                row[f"{metric}_std"] = math.sqrt(
                    math.fsum((v - mean) ** 2 for v in values) / (len(values) - 1)
                )
    return row


def _add_decays(cells: list[Outcome], summary: list[Row]) -> None:
    """A cell's decay is that of its curve averaged over seeds."""
    curves = {}
    for cell in cells:
        done = list(cell.done.values())
        if len(done) == 1:
            summary[cell.number] |= {name: done[0].metrics.get(name) for name in POOLED}
        elif done:
            for prefix in done[0].mean_curves:
                curve = np.mean([result.mean_curves[prefix] for result in done], axis=0)
                curves[cell.number, prefix] = curve, cell.settings["ways"]
    for (number, prefix), fit in _fits(curves).items():
        summary[number] |= fit.figures(prefix)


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
        values = [valid_utf8(value) if isinstance(value, str) else value for value in values]
        columns[name] = _setting(values) if kind is None else pd.Series(values, dtype=_DTYPES[kind])
    return pd.DataFrame(columns)


_DTYPES = {str: "string", int: "int64", float: "float64", bool: "bool", "Int64": "Int64"}


def _setting(values: list[Any]) -> pd.Series:
    kinds = {type(value) for value in values if value is not None}
    if kinds in ({int}, {bool}):
        return pd.Series(values, dtype="Int64" if kinds == {int} else "boolean")
    if kinds <= {int, float}:
        return pd.Series(values, dtype="float64")
    return pd.Series([None if value is None else valid_utf8(show(value)) for value in values], dtype="string")

"""A sweep's tables, made from its manifest and the stored results alone."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pandas as pd

from seqml.config.data_options import unsliced
from seqml.errors import InputError
from tune.analysis import baseline, decay, effects, primary, published
from tune.analysis.cell_results import SWEEP, CellResults, data_names
from tune.analysis.changes import version_table
from tune.analysis.decay import POOLED
from tune.analysis.frames import Row, to_frame
from tune.analysis.merging import MergeInfo, merge
from tune.analysis.names import Names
from tune.analysis.pivot import Pivot, main_pivot
from tune.planning.matching import baselines_in
from tune.records.manifest import CellEntry, Manifest, PrimaryEntry, check_names
from tune.records.metrics import CORE, Metric, check_no_clash, metrics_among, names_in, without_costs
from tune.records.results import IF_MISSING, StoredResult, mixed_marks
from tune.records.wording import count, printable
from tune.search.history import History
from tune.spec.search import OBJECTIVES
from tune.storage.cancelled import cancelled_cells, mark_cancelled
from tune.storage.store import Store
from tune.storage.sweep_folder import SweepFolder
from tune.storage.versions import Version, find_version

AVERAGED: tuple[str, ...] = (
    "acc",
    "bwt",
    "learning_acc",
    "val_acc",
    "val_bwt",
    "val_learning_acc",
    "tau",
    "val_tau",
)
FIRST_METRICS = tuple(
    dict.fromkeys(("acc", "bwt", "tau", "val_acc", "val_bwt", "val_tau", *POOLED, *AVERAGED))
)
"""A built-in protocol's keep their places in the tables. The columns of its further metrics come last."""

Results = Mapping[str, StoredResult]


@dataclass(frozen=True, eq=False)
class SweepResults:
    """A sweep's results. A row is a trial, a cell, or a point that a search has proposed."""

    trials: pd.DataFrame
    summary: pd.DataFrame
    points: pd.DataFrame
    manifest: Manifest
    """In step with `summary`: a searched cell has the settings and the trials that it is reported by."""
    histories: dict[int, History]
    """By the cell's row in `summary`. Cells that share a search have the same."""
    cells: list[CellResults]
    pivots: list[Pivot]
    """For each protocol, its cells as its main table arranges them."""
    sizes: list[int]
    """How many rows of `trials` each cell has."""
    checksums: list[str]
    """Of the result in each row of `trials`."""
    store: Store
    sources: Sequence[Version]
    """The sweeps that it is made of."""
    overlap: MergeInfo
    metrics: list[Metric]
    """All that its tables have. Those of different protocols may share a name, and so their columns."""
    error_column: str
    """That of `trials` which has the text of a failure."""
    chosen: tuple[Metric, ...] = ()
    """Those that the reader has asked for, if any."""

    @property
    def folder(self) -> SweepFolder:
        return self.sources[0].folder

    @cached_property
    def names(self) -> Names:
        return Names.of(self.manifest)

    @property
    def subject(self) -> str:
        """The sweep's name, for the start of a message."""
        names = " and ".join(repr(source.name) for source in self.sources)
        return f"The {'table of' if self.sources[1:] else 'sweep'} {names}"

    @cached_property
    def searches(self) -> dict[int, History]:
        """Each search once, by the row of its first cell."""
        return _by_first_cell(self.histories)

    def search_name(self, number: int) -> str:
        cell, history = self.cells[number], self.histories[number]
        axes = [key for key in cell.axes if key not in history.search.across]
        return replace(cell, axes=axes).name + history.across

    def with_metrics(self, text: str | None) -> Self:
        """Return a copy with the metrics of `--metrics`: names or headings between commas, or `all`."""
        if text is None:
            return self
        known = {name: [m for m in self.metrics if m.name == name] for name in _names(self.metrics)}
        known["all"] = self.metrics
        spellings = {word.lower(): m.name for m in self.metrics for word in (m.heading, m.name)}
        typed = names_in(text, known) or [""]
        names = [name if name in known else spellings.get(name.lower(), name.lower()) for name in typed]
        if unknown := [word for word, name in zip(typed, names, strict=True) if name not in known]:
            raise InputError(
                f"{self.subject} has no metric {unknown[0]!r:.80}. "
                f"Choose from: {printable(', '.join(known))}."
            )
        return replace(self, chosen=tuple(dict.fromkeys(metric for name in names for metric in known[name])))

    @property
    def shown(self) -> list[Metric]:
        """The metrics of displayed tables."""
        return list(self.chosen) or [metric for metric in self.metrics if metric.shown]

    @cached_property
    def partners(self) -> dict[CellResults, list[CellResults]]:
        """The baselines of each cell that is none itself."""
        return baseline.partners(self.cells, self.manifest, self.overlap.baselines)

    @cached_property
    def effect_rows(self) -> list[Row]:
        """The rows of `effects`, each with the numbers of the cells that are `compared`."""
        reference = next(iter(baselines_in(self.cells, self.manifest.baseline)), None)
        metrics = without_costs(self.chosen or self.metrics)
        return _core_first(effects.effects(self.cells, reference, metrics, self.manifest.margin_of))

    @cached_property
    def effects(self) -> pd.DataFrame:
        return to_frame(self.effect_rows, effects.EFFECT_COLUMNS)

    @cached_property
    def primary(self) -> pd.DataFrame:
        """All primary comparisons, whatever metrics are chosen, since they are corrected together."""
        return self.tested(self.manifest.primary)

    def tested(self, family: Sequence[PrimaryEntry]) -> pd.DataFrame:
        return to_frame(list(primary.comparisons(family, self.cells, self.manifest)), primary.COLUMNS)

    @cached_property
    def orders(self) -> pd.DataFrame:
        rows = effects.order_spreads(self.cells, without_costs(self.chosen or self.metrics))
        return to_frame(_core_first(rows), effects.ORDER_COLUMNS)

    @cached_property
    def decay(self) -> pd.DataFrame:
        return to_frame(list(decay.decays(self.store, self.cells, self.rows)), decay.COLUMNS)

    @cached_property
    def versions(self) -> pd.DataFrame:
        return version_table(self.store, list(dict.fromkeys(source.sweep for source in self.sources)))

    @cached_property
    def rows(self) -> list[Row]:
        rows: list[Row] = self.summary.to_dict("records")
        return rows


def _names(metrics: Iterable[Metric]) -> list[str]:
    return list(dict.fromkeys(metric.name for metric in metrics))


def _core_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row["metric"] not in CORE)


def read_results(store: Store, name: str) -> SweepResults:
    return tabulate(store, store.sweep(name), store.manifest(name), {})


def read_tables(store: Store, names: str | Iterable[str]) -> SweepResults:
    """Read the results of one sweep or several.

    Any name may be that of an earlier version. A list of names gives a table with the column `sweep`.
    """
    if isinstance(names, str) or not isinstance(names, Iterable):
        version = find_version(store, names)
        return _tabulate(
            [version], version.manifest(), {}, MergeInfo(cancelled=cancelled_cells(version.folder))
        )
    sources = [find_version(store, name) for name in dict.fromkeys(check_names(names))]
    return _tabulate(sources, *merge(sources))


def tabulate(store: Store, folder: SweepFolder, manifest: Manifest, known: Results) -> SweepResults:
    """Make the sweep's tables. `known` holds results that need not be read again."""
    overlap = MergeInfo(cancelled=cancelled_cells(folder))
    return _tabulate([Version(store, folder.path.name)], manifest, known, overlap)


def _tabulate(
    versions: Sequence[Version], manifest: Manifest, known: Results, overlap: MergeInfo
) -> SweepResults:
    store = versions[0].store
    stored = {
        trial_id: known.get(trial_id) or store.trial(trial_id).reported(manifest.results.get(trial_id))
        for trial_id in manifest.trial_ids()
    }
    results = mark_cancelled(stored, manifest, overlap.cancelled)
    histories = _histories(manifest, results)
    searches = _by_first_cell(histories)
    cells = [histories[n].reported(cell) if cell.search else cell for n, cell in enumerate(manifest.cells)]
    reporting = manifest.model_copy(update={"cells": cells})
    of_protocol = _metrics(manifest, results)
    metrics = list(dict.fromkeys(metric for by_name in of_protocol.values() for metric in by_name.values()))
    check_no_clash(metrics, manifest.varied)
    error_column = "error_message" if "error" in _names(metrics) else "error"
    reported_cells = _cell_results(reporting, histories, results, overlap, of_protocol)
    rivals = defaultdict[Hashable, list[StoredResult]](list)
    for cell in reported_cells:
        rivals[cell.problem] += cell.done.values()
    across = {problem: mixed_marks(done) for problem, done in rivals.items()}
    trials: list[Row] = []
    summary: list[Row] = []
    points: list[Row] = []
    varied, cancelled = manifest.varied, overlap.cancelled
    halving = {"steps": None} if any(history.search.rungs for history in histories.values()) else {}
    for whole, entry, cell in zip(manifest.cells, cells, reported_cells, strict=True):
        history = histories.get(cell.number)
        # Every point had a say in the choice, so the marks of all of them are the cell's.
        sources = [results[trial.trial_id] for trial in whole.trials]
        marks = _notes(entry, results, sources, across[cell.problem] if cell.done else [])
        if cell.number in cancelled and history and not history.finished:
            marks.append("cancelled")
        notes = "; ".join([*(history.notes() if history else []), *marks])
        shared = {"cell": cell.number, "variant": entry.variant, "notes": notes or None}
        keys = {key: entry.settings.get(key) for key in varied}
        reported = {trial.trial_id for trial in entry.trials}
        for trial, result in zip(whole.trials, sources, strict=True):
            settings = whole.settings_of(trial)
            row = shared | {key: settings.get(key) for key in (*varied, *halving)} | vars(trial)
            row |= _trial(result.with_domain_names(settings.get("domains", ())), error_column)
            trials.append(row | {"reported": trial.trial_id in reported})
        counts = {"n": len(cell.done), "complete": cell.complete, "point": history and history.chosen}
        summary.append(shared | keys | counts | _averages(list(cell.done.values())))
        if cell.number in searches:
            points += [shared | row for row in _points(searches[cell.number], varied)]
    decay.add_decays(reported_cells, summary)
    pivots = [main_pivot([c for c in reported_cells if c.protocol == protocol]) for protocol in of_protocol]
    _mark_best(pivots, summary)
    names = _names(without_costs(metrics))
    value_names = [name for metric in metrics for name in (metric.name, metric.validation)]
    first, averaged, pooled, core = FIRST_METRICS, AVERAGED, POOLED, CORE
    if not any(metric.built_in for metric in metrics):
        first, averaged, pooled, core = tuple(value_names), tuple(value_names), (), tuple(names)
    further = [name for name in value_names if name not in first]
    compared = _add_comparisons(reported_cells, summary, manifest, without_costs(metrics), overlap)
    searched = {"cell": int, "point": "Int64"} if histories else {}
    trial_types = {
        **{"trial_id": str, "variant": str, "seed": int, "status": str},
        **dict.fromkeys(varied),
        **dict.fromkeys((*first, "seconds"), float),
        **dict.fromkeys((error_column, "code", "device", "notes"), str),
        **(searched and searched | {"reported": bool} | halving),
        **dict.fromkeys(further, float),
    }
    summary_types = {
        **{"variant": str, **dict.fromkeys(varied), "n": int},
        **dict.fromkeys((*average_columns(averaged), *pooled), float),
        **{"complete": bool, "best": bool, "notes": str},
        **searched,
        **(baseline.first_columns(core) if manifest.baseline else {}),
        **compared,
        **dict.fromkeys(average_columns(further), float),
        **baseline.columns(name for name in names if manifest.baseline and name not in core),
        **({"family": str, **baseline.later_columns(names)} if manifest.baseline else {}),
    }
    objectives = {name: float for history in histories.values() for name in history.objectives}
    point_types = {
        **{"cell": int, "point": int, "variant": str, **dict.fromkeys(varied), "status": str, "n": int},
        **{name: float for name in (*OBJECTIVES, *objectives) if name in objectives},
        **{"pareto": bool, "chosen": bool, "notes": str, **halving},
        **{
            name: float
            for history in histories.values()
            for p in history.points[:1]
            for name in history.lower_rung_values(p)
        },
    }
    frames = to_frame(trials, trial_types), to_frame(summary, summary_types), to_frame(points, point_types)
    if classes := Names.of(reporting).classes:
        for frame in frames:
            frame.replace(dict.fromkeys(varied, classes), inplace=True)
    sizes = [len(cell.trials) for cell in manifest.cells]
    checksums = [results[trial.trial_id].checksum for cell in manifest.cells for trial in cell.trials]
    rest = histories, reported_cells, pivots, sizes, checksums, store, versions, overlap, metrics
    return SweepResults(frames[0], frames[1], frames[2], reporting, *rest, error_column)


def _histories(manifest: Manifest, results: Results) -> dict[int, History]:
    histories, by_group = {}, {}
    for number, cell in enumerate(manifest.cells):
        if cell.search:
            if (group := manifest.group(number)) not in by_group:
                by_group[group] = History([manifest.cells[n] for n in group], cell.search, results)
            histories[number] = by_group[group]
    return histories


def _by_first_cell(histories: Mapping[int, History]) -> dict[int, History]:
    first: dict[History, int] = {}
    for number, history in histories.items():
        first.setdefault(history, number)
    return {number: history for history, number in first.items()}


def _metrics(manifest: Manifest, results: Results) -> dict[str, dict[str, Metric]]:
    """Return each protocol's metrics by name.

    The built-in ones have the same, and of two statements the earlier holds.
    """
    stated: dict[str, dict[str, int]] = {}
    values = defaultdict[str | None, dict[str, Any]](dict)
    for cell in manifest.cells:
        protocol = cell.settings["protocol"]
        if cell.metrics is not None:
            earlier = stated.get(protocol, {})
            stated[protocol] = earlier | cell.metrics | earlier
        for trial in cell.trials:
            result = results[trial.trial_id].with_domain_names(cell.settings_of(trial).get("domains", ()))
            values[protocol if protocol in stated else None] |= result.metrics
    protocols = dict.fromkeys(cell.settings["protocol"] for cell in manifest.cells)
    by_protocol = {
        name: metrics_among(values[name if name in stated else None], stated.get(name)) for name in protocols
    }
    return {name: {metric.name: metric for metric in metrics} for name, metrics in by_protocol.items()}


def average_columns(names: Iterable[str]) -> list[str]:
    return [f"{name}_{part}" for name in names for part in ("mean", "std")]


def _points(history: History, varied: list[str]) -> list[Row]:
    """Return what the search saw of each point, which is no test metric."""
    front = set(history.front)
    return [
        {
            **{key: point.settings.get(key) for key in varied},
            "point": number,
            "status": point.status,
            "n": point.seeds_done,
            **dict(zip(history.objectives, history.objective_values(point), strict=False)),
            "pareto": number in front,
            "chosen": number == history.chosen,
            "steps": history.steps(point),
            **history.lower_rung_values(point),
        }
        for number, point in enumerate(history.points)
    ]


def _cell_results(
    manifest: Manifest,
    histories: Mapping[int, History],
    results: Results,
    overlap: MergeInfo,
    metrics: Mapping[str, Mapping[str, Metric]],
) -> list[CellResults]:
    reported_cells, aliases, spellings = [], dict[str, str](), dict[str, str]()
    settings, displayed = [key for key in manifest.varied if key != SWEEP], Names.of(manifest)
    for number, cell in enumerate(manifest.cells):
        domains = cell.settings.get("domains", ())
        by_seed = {trial.seed: results[trial.trial_id].with_domain_names(domains) for trial in cell.trials}
        done = {seed: result for seed, result in by_seed.items() if result.status == "done"}
        for result in list(done.values())[:1]:
            names = dict.fromkeys([*data_names(cell.settings), *cell.settings.get("unseen", ())])
            for name, fingerprint in zip(names, result.origin.fingerprints, strict=False):
                aliases.setdefault(name, spellings.setdefault(fingerprint, aliases.get(name, name)))
        complete = 0 < len(done) == len(by_seed) and (number not in histories or histories[number].finished)
        searched = tuple(cell.search.space) if cell.search else ()
        keys = manifest.varied if number in overlap.twins else settings
        described = cell.variants, cell.axes, cell.settings, keys, searched, cell.ordered
        of_protocol = metrics[cell.settings["protocol"]]
        reported_cells.append(
            CellResults(number, *described, done, complete, aliases, of_protocol, displayed)
        )
    return reported_cells


def _trial(result: StoredResult, error_column: str) -> Row:
    outcome = {
        "trial_id": result.trial_id,
        "status": result.status,
        "seconds": result.seconds,
        error_column: result.error,
    }
    return {**result.metrics, **outcome, "code": result.origin.code, "device": result.origin.device}


def _notes(cell: CellEntry, results: Results, sources: list[StoredResult], across: list[str]) -> list[str]:
    """Return what a reader must know before trusting the cell's metrics. `across` is what its rivals mix."""
    notes = []
    statuses = (results[trial.trial_id].status for trial in cell.trials)
    if short := Counter(status for status in statuses if status != "done"):
        notes.append("incomplete: " + ", ".join(f"{n} {status}" for status, n in sorted(short.items())))
    if damaged := sum(result.status == "missing" for result in sources):
        notes.append(f"damaged or missing: {count(damaged, 'result')} ({IF_MISSING})")
    within = mixed_marks(sources)
    notes += [*within, *(f"{mark} across cells" for mark in across if mark not in within)]
    if subsets := {name for result in sources if result.status == "done" for name in result.origin.subsets}:
        notes.append("data subset: " + ", ".join(sorted({*map(unsliced, subsets)})))
    if others := cell.variants[1:]:
        notes.append("also variant " + ", ".join(others))
    return notes


def _averages(done: list[StoredResult]) -> Row:
    """Return each metric's mean and standard deviation.

    A metric that some seed lacks has no mean: the mean of the rest would be biased.
    """
    row: Row = {}
    for name in done[0].metrics if done else ():
        values = [value for result in done if (value := result.metrics.get(name)) is not None]
        if len(values) == len(done):
            mean = row[f"{name}_mean"] = math.fsum(values) / len(values)
            if len(values) > 1:
                row[f"{name}_std"] = math.sqrt(math.fsum((v - mean) ** 2 for v in values) / (len(values) - 1))
    return row


def _mark_best(pivots: list[Pivot], summary: list[Row]) -> None:
    """Mark the cells of each problem's leader: a single cell, or a row with the best mean over the data."""
    leaders = [score for pivot in pivots for ranking in pivot.rankings(pivot.lead) for score in ranking.best]
    best = {cell.number for score in leaders for cell in score.cells}
    for number, row in enumerate(summary):
        row["best"] = number in best


def _add_comparisons(
    cells: list[CellResults],
    summary: list[Row],
    manifest: Manifest,
    metrics: list[Metric],
    overlap: MergeInfo,
) -> dict[str, Any]:
    """Compare with the baseline and with the published results. Return the columns of those, if any apply."""
    if manifest.baseline:
        differences = baseline.differences(cells, manifest, metrics, overlap.baselines)
        for row, difference in zip(summary, differences, strict=True):
            row |= difference
    theirs = [published.published_columns(cell) for cell in cells]
    for row, columns in zip(summary, theirs, strict=True):
        row |= columns
    return published.COLUMNS if any(theirs) else {}

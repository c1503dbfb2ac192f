"""The tables of the cells' scores: those that are shown unasked, and the one that a paper prints."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import mode

import pandas as pd

from seqml.config.fields import choices
from seqml.errors import InputError
from tune.analysis.cell_results import CellResults
from tune.analysis.pivot import VARIANT, Pivot, Score, crossed_with, setting
from tune.analysis.statistics import HIGHER, LOWER
from tune.analysis.sweep_results import SweepResults
from tune.planning.matching import SEARCHED
from tune.records.metrics import STANDARD, Metric
from tune.records.wording import count, printable, share, spread, tau_text
from tune.render.comparisons import against_baseline
from tune.render.heads import column_heads
from tune.render.table import Entry, Table

SIDE_BY_SIDE = ("shots", "learner")
MOST_GROUPS, MOST_SPARSE_KEYS, MOST_DECIMALS = 3, 3, 10
MOST_METRICS = 6
"""In one table, and half as many if groups stand side by side. More would not fit a page."""
ARROWS = {HIGHER: "↑", LOWER: "↓"}


def summary_tables(sweep: SweepResults, *, narrow: bool = False) -> Iterator[Table]:
    """Yield each protocol's tables, with the cells' notes. Nothing stands side by side in `narrow` ones."""
    for main in sweep.pivots:
        pivot = main if narrow or main.key else _side_by_side(main)
        metrics = _metrics(sweep, pivot.cells)
        most = 1 if main.key else len(metrics) if narrow else MOST_METRICS // (2 if pivot.key else 1)
        for start in range(0, len(metrics) if sweep.chosen or metrics else 1, max(most, 1)):
            scores = ScoreTable(sweep, pivot, metrics[start : start + most])
            table = scores.table(annotated=True, notes=not (main.key and start), fold=not narrow)
            protocol = f"protocol: {pivot.cells[0].protocol}{', continued' if start else ''}"
            yield table if main.key else replace(table, title=protocol)


def paper_table(
    sweep: SweepResults, rows: str | None, columns: str | None, decimals: int | None
) -> "ScoreTable":
    """Arrange one table as the reader asks. `rows` has keys between commas."""
    if decimals is not None and (type(decimals) is not int or not 0 <= decimals <= MOST_DECIMALS):
        raise InputError(f"decimals must be a whole number from 0 to {MOST_DECIMALS}, not {decimals!r:.40}")
    keys = list(dict.fromkeys(filter(None, map(str.strip, (rows or "").split(",")))))
    known = [key for key in (VARIANT, *sweep.manifest.varied) if _having(sweep.cells, key)]
    for key in filter(None, [*keys, columns]):
        if not _having(sweep.cells, key):
            raise InputError(f"{sweep.subject} has no key {key!r:.80}. {printable(choices(key, known))}")
    if columns in keys:
        raise InputError(f"{columns} cannot be in both the rows and the columns.")
    columns = columns or next((pivot.key for pivot in sweep.pivots if pivot.key not in (None, *keys)), None)
    cells = _having(sweep.cells, columns) if columns else sweep.cells
    if any(columns in cell.searched for cell in cells):
        raise InputError(f"A search chooses {columns}, so it has no columns. --points shows each value.")
    metrics = _metrics(sweep, cells) if sweep.chosen or not columns else [cells[0].lead]
    if not metrics:
        raise InputError(f"{sweep.subject} has no result with those metrics in these cells.")
    return ScoreTable(sweep, Pivot(cells, columns, keys), metrics, decimals)


@dataclass(frozen=True)
class ScoreTable:
    sweep: SweepResults
    pivot: Pivot
    metrics: Sequence[Metric]
    decimals: int | None = None

    def table(self, *, annotated: bool = False, notes: bool = False, fold: bool = False) -> Table:
        """Lay it out. An `annotated` table without columns of a key has `n`, and `fold` joins sparse keys."""
        pivot, counted = self.pivot, annotated and not self.pivot.key
        heads, legend = column_heads(pivot, self.sweep.names)
        best = {score for metric in self.metrics for score in pivot.best(metric)}
        arrows = {score: ARROWS.get(verdict, "") for score, verdict in self._verdicts().items()}
        remarks = self._notes() if notes else {cell: [] for cell in pivot.cells}
        everywhere = [note for note in remarks[pivot.cells[0]] if all(note in n for n in remarks.values())]

        def entry(score: Score | None, metric: Metric) -> Entry:
            if score is None:
                return Entry()
            cell, *others = score.cells
            own = [n for n in remarks[cell] if n not in everywhere and metric == self.metrics[0]]
            text = f"{self._number(score)} {'' if counted else self._lack(score)}".strip()
            return Entry(text, score in best, () if others else tuple(own), arrows.get(score, ""))

        left, labels = self._labels(fold=fold and counted)
        body = [[*map(Entry, names)] for names in labels]
        for column in range(len(heads)):
            for metric in self.metrics:
                for entries, score in zip(body, pivot.scores(metric)[column], strict=True):
                    entries.append(entry(score, metric))
        headings = [metric.heading for metric in self.metrics]
        groups = [("", len(left)), *((head, len(headings)) for head in heads)]
        grouped = bool(pivot.key) and (len(headings) > 1 or not pivot.has_mean)
        headings = heads if pivot.key and not grouped else headings * len(heads)
        if counted:
            headings.append("n")
            for entries, row in zip(body, pivot.rows, strict=True):
                entries += [Entry(self._seeds(cell)) for cell in filter(None, row.cells)]
        caption = [*self._caption(counted, bool(best), any(arrows.values())), *legend]
        caption += ["All cells: " + "; ".join(everywhere) + "."] if everywhere else []
        by = f" by {printable(pivot.key)}" if pivot.key else ""
        return Table(
            ", ".join(metric.heading for metric in self.metrics) + by,
            [*left, *headings],
            "l" * len(left) + "r" * len(headings),
            body,
            groups if grouped else [],
            caption,
            *self._stars(),
        )

    def frame(self) -> pd.DataFrame:
        """Return the same table with its numbers as numbers, and its marks in columns of their own."""
        left, labels = self._labels(fold=False)
        columns = {key: [names[n] for names in labels] for n, key in enumerate(left)}
        heads, verdicts = column_heads(self.pivot, self.sweep.names, short=False)[0], self._verdicts()
        frames = [pd.DataFrame(columns, index=range(len(labels)))]
        for metric in self.metrics:
            best = self.pivot.best(metric)
            for head, scores in zip(heads, self.pivot.scores(metric), strict=True):
                records = [
                    (s.mean, s.std, len(s.values), s.complete, s in best, verdicts.get(s))
                    if s
                    else (math.nan, math.nan, 0, False, False, None)
                    for s in scores
                ]
                parts = "mean", "std", "n", "complete", "best", "verdict"
                names = [f"{head} {metric.name}_{part}".strip() for part in parts]
                frames.append(pd.DataFrame(records, columns=names))
        frame = pd.concat(frames, axis=1)
        return frame if self.decimals is None else frame.round(self.decimals)

    def _verdicts(self) -> dict[Score, str]:
        tests = (against_baseline(self.sweep, self.pivot, metric) for metric in self.metrics)
        return {score: row["verdict"] for by_score in tests for score, row in by_score.items()}

    def _number(self, score: Score) -> str:
        metric = score.metric
        form = metric.form if self.decimals is None or metric.cost else f".{self.decimals}f"
        if metric.name == "tau":
            row = self.sweep.rows[score.cells[0].number]
            return "" if score.cells[1:] else tau_text(row["tau"], row["tau_bound"], form)
        return spread(score.mean, math.nan if metric.cost and not score.std else score.std, form)

    def _seeds(self, cell: CellResults) -> str:
        return share(len(cell.done), len(self.sweep.manifest.cells[cell.number].trials))

    def _lack(self, score: Score) -> str:
        if score.complete:
            return ""
        seeds = "" if score.cells[1:] else self._seeds(score.cells[0])
        return f"({seeds if '/' in seeds else 'incomplete'})"

    def _notes(self) -> dict[CellResults, list[str]]:
        """Return each cell's notes, after what the names of its row and column do not say of it."""
        names, notes = self.sweep.names, {}
        for column in self.pivot.scores(self.pivot.lead)[: len(self.pivot.columns)]:
            placed = [(score.row.settings, score.cells[0]) for score in filter(None, column)]
            usual = mode(cell.variant for _, cell in placed)
            for settings, cell in placed:
                tuned = {
                    key: cell.settings.get(key) for key in cell.searched if settings.get(key) == SEARCHED
                }
                odd = cell.variant and cell.variant != usual and VARIANT not in settings
                own = self.sweep.rows[cell.number]["notes"]
                notes[cell] = [names.label(None, tuned)] if tuned else []
                notes[cell] += [f"variant {names.value(cell.variant)}"] if odd else []
                notes[cell] += [] if pd.isna(own) else printable(own).split("; ")
        return notes

    def _labels(self, *, fold: bool) -> tuple[list[str], list[list[str]]]:
        """Return the headings and texts of the columns that name the rows.

        Where each variant changes keys of its own, their columns are mostly empty, and fold into one.
        """
        names, keys, cells = self.sweep.names, self.pivot.row_keys, self.pivot.cells
        rows = [row.settings for row in self.pivot.rows]
        plain = [key for key in keys if key != VARIANT]
        if fold and len(plain) > MOST_SPARSE_KEYS:
            cells = [cell for row in self.pivot.rows for cell in filter(None, row.cells)]
            own = [
                {key: c.settings.get(key) for key in plain if key in (*c.axes, *c.searched)} for c in cells
            ]
            if 2 * sum(map(len, own)) < len(plain) * len(rows):
                keys = [*(key for key in keys if key == VARIANT), "settings"]
                rows = [row | {"settings": names.label(None, o)} for row, o in zip(rows, own, strict=True)]
        texts = [["" if row[key] is None else names.value(row[key]) for key in keys] for row in rows]
        return [*map(printable, keys)], texts

    def _stars(self) -> tuple[set[int], str]:
        """Return the rows of the cells that the summary calls `best`, and what that means."""
        pivot, summary = self.pivot, self.sweep.rows
        rows = [[summary[cell.number]["best"] for cell in filter(None, row.cells)] for row in pivot.rows]
        starred = {number for number, best in enumerate(rows) if all(best) and pivot.lead in self.metrics}
        averaged = any(main.has_mean and main.lead == pivot.lead for main in self.sweep.pivots)
        among = "over the orders or data sets" if averaged else "of the complete cells on its problem"
        return starred, f"best {'mean ' if averaged else ''}{pivot.lead.heading} {among}"

    def _caption(self, counted: bool, bold: bool, arrows: bool) -> Iterator[str]:
        pivot, cells = self.pivot, self.pivot.cells
        scores = [score for column in pivot.scores(pivot.lead) for score in filter(None, column)]
        sizes = sorted({len(score.values) for score in scores if score.complete and score.values})
        seeds = "n seeds" if counted else "the seeds"
        if sizes and not counted:
            seeds = f"{sizes[0]} to {sizes[-1]} seeds" if sizes[1:] else count(sizes[0], "seed")
        scored = "Test classes" if pivot.lead.built_in else "Test scores"
        yield f"{scored}. Mean ± sample standard deviation over {seeds}."
        if pivot.has_mean:
            yield "The last column averages the others within each seed that they all have."
        if bold:
            yield "Bold: the best of its column among the complete cells on one problem."
        if arrows:
            baseline = self.sweep.names.label(None, self.sweep.manifest.baseline)
            yield f"↑ ↓: higher or lower than {baseline} in a paired t-test, Holm-corrected p < 0.05."
            if pivot.key == "domains" and not all(cell.ordered for cell in cells):
                yield "A method without an order of domains is tested in the mean alone."
        if not counted and not all(cell.complete for cell in cells):
            yield "Brackets mark an incomplete cell, with its finished seeds. It is not ranked or tested."
        if pivot.key and (others := len(self.sweep.cells) - len(_having(self.sweep.cells, pivot.key))):
            yield f"It leaves out {count(others, 'cell')} without {printable(pivot.key)}."


def _side_by_side(pivot: Pivot) -> Pivot:
    """Give a few values of `shots`, or else of `learner`, columns of their own, as the papers do."""
    for key in SIDE_BY_SIDE if pivot.lead.built_in else ():
        if (wide := crossed_with(pivot.cells, key)) and len(wide.columns) <= MOST_GROUPS:
            return wide
    return pivot


def _having(cells: Sequence[CellResults], key: str) -> list[CellResults]:
    return [cell for cell in cells if setting(cell, key) is not None or key in cell.searched]


def _metrics(sweep: SweepResults, cells: Sequence[CellResults]) -> list[Metric]:
    def applies(metric: Metric) -> bool:
        having = [cell for cell in cells if cell.has(metric)]
        if metric.name == "tau":
            return any(cell.fits_decay for cell in having)
        always = metric.leads or (metric.built_in and metric.name in STANDARD)
        return any(always or cell.scores(metric.name) for cell in having)

    return list(filter(applies, sweep.shown))

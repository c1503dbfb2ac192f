"""The summary and the searches' points as lines of text, in a block for each protocol or search."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from tune.analysis.cell_results import CellResults
from tune.analysis.frames import Row
from tune.analysis.sweep_results import SweepResults
from tune.records.manifest import CellEntry
from tune.records.metrics import STANDARD, Metric, get_metric
from tune.records.wording import printable, show, spread, tau_text
from tune.search.history import History


@dataclass(frozen=True)
class Line:
    variant: str | None
    keys: dict[str, Any]
    """The values that tell the cell from the others in its block."""
    numbers: list[str]
    best: bool
    notes: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    """They fill the columns that other lines' keys have opened, where an empty entry does not apply."""


@dataclass(frozen=True)
class Block:
    title: str
    headings: list[str]
    lines: list[Line]
    best: str
    """What its best line is."""
    metrics: Sequence[Metric] = ()
    """Those of the summary's metrics, which then end with n."""
    cells: Sequence[CellResults] = ()
    """In step with the summary's lines."""

    def parts(self, most: int) -> Iterator[Self]:
        """Split it into blocks that each have n, and at most so many other numbers."""
        others = len(self.headings) - 1
        for span in (slice(start, min(start + most, others)) for start in range(0, max(others, 1), most)):
            lines = [replace(line, numbers=[*line.numbers[span], line.numbers[-1]]) for line in self.lines]
            title = f"{self.title}, continued" if span.start else self.title
            headings = [*self.headings[span], "n"]
            yield replace(self, title=title, headings=headings, lines=lines, metrics=self.metrics[span])

    def labels(self) -> tuple[list[str], list[list[str]]]:
        """Return the headings and rows of the columns that name the cells."""
        keys = list(dict.fromkeys(key for line in self.lines for key in line.keys))
        values = [[line.keys.get(key, line.settings.get(key)) for key in keys] for line in self.lines]
        rows = [["" if value is None else show(value) for value in row] for row in values]
        if any(line.variant for line in self.lines):
            keys.insert(0, "variant")
            rows = [[line.variant or "", *row] for line, row in zip(self.lines, rows, strict=True)]
        return keys, [[printable(text) for text in row] for row in rows]


def blocks(sweep: SweepResults) -> Iterator[Block]:
    for protocol in dict.fromkeys(cell.protocol for cell in sweep.cells):
        cells = [cell for cell in sweep.cells if cell.protocol == protocol]
        candidates = list(filter(cells[0].has, sweep.shown))
        if sweep.chosen and not candidates:
            continue
        metrics = [metric for metric in candidates if _applies(metric, cells, sweep.rows)]
        # Where one cell searches a key, the reader wants the others' values beside its choice.
        searched = {key: None for cell in cells for key in cell.searched}
        lines = [
            _line(
                sweep.manifest.cells[cell.number], sweep.rows[cell.number], metrics, [*cell.axes, *searched]
            )
            for cell in cells
        ]
        headings = [*(metric.heading for metric in metrics), "n"]
        best = f"best {cells[0].lead.heading} of the complete cells on its problem"
        yield Block(f"protocol: {protocol}", headings, lines, best, metrics, cells)


def _applies(metric: Metric, cells: Sequence[CellResults], rows: Sequence[Row]) -> bool:
    if metric.name == "tau":
        return any(cell.fits_decay for cell in cells)
    if metric.leads or (metric.built_in and metric.name in STANDARD):
        return True
    return any(pd.notna(rows[cell.number][f"{metric.name}_mean"]) for cell in cells)


def point_blocks(sweep: SweepResults) -> Iterator[Block]:
    """Yield each search's points with their validation scores: the Pareto front, then the rest, best first.

    With halving the last rung comes first, and the lower ones have columns of their own. The cell's own notes
    stand on the first line.
    """
    for cell, history in sweep.searches.items():
        further = [
            metric.validation for metric in sweep.chosen if metric.validation not in history.objectives
        ]
        further = [name for name in further if any(pd.notna(point.mean(name)) for point in history.points)]
        lines = [
            _point_line(history, number, further, sweep.manifest.cells[cell]) for number in history.order()
        ]
        marks = printable(sweep.summary["notes"][cell])
        lines[:1] = [replace(top, notes="; ".join(filter(None, [top.notes, marks]))) for top in lines[:1]]
        best = "the chosen point" if history.finished else "the best point so far"
        lower = [name for point in history.points[:1] for name in history.lower_rung_values(point)]
        headings = [*map(printable, [*history.objectives, *further, *lower]), "n"]
        yield Block(f"search: {history.title(cell)}", headings, lines, best)


def _point_line(history: History, number: int, further: Sequence[str], cell: CellEntry) -> Line:
    point, objectives = history.points[number], len(history.search.maximize)
    values = [*(history.objective_values(point) or [math.nan] * objectives), *map(point.mean, further)]
    lower = history.lower_rung_values(point)
    values += lower.values()
    names = [*history.objectives, *further, *(name.rpartition("@")[0] for name in lower)]
    forms = [get_metric(name, cell.metrics).form for name in names]
    scores = [spread(value, form=form) for value, form in zip(values, forms, strict=True)]
    notes = "Pareto front" if objectives > 1 and number in history.front else ""
    return Line(
        variant=None,
        keys={"point": number} | {key: point.settings[key] for key in point.values if key in point.settings},
        numbers=[*scores, _share(point.seeds_done, len(point.seeds))],
        best=number == history.chosen,
        notes=notes if point.score else point.status,
    )


def _line(cell: CellEntry, row: Row, metrics: Sequence[Metric], axes: list[str]) -> Line:
    texts = [_format_metric(row, metric) for metric in metrics]
    keys = {key: cell.settings.get(key) for key in axes if key != "protocol"}
    return Line(
        variant=cell.variant,
        keys={key: value for key, value in keys.items() if value is not None},
        numbers=[*texts, _share(row["n"], len(cell.trials))],
        best=row["best"],
        notes="" if pd.isna(row["notes"]) else printable(row["notes"]),
        settings=cell.settings,
    )


def _format_metric(row: Row, metric: Metric) -> str:
    if metric.name == "tau":
        return tau_text(row["tau"], row["tau_bound"])
    std = row[f"{metric.name}_std"]
    return spread(row[f"{metric.name}_mean"], math.nan if metric.cost and not std else std, metric.form)


def _share(done: int, seeds: int) -> str:
    return str(done) if done == seeds else f"{done}/{seeds}"

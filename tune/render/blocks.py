"""The summary and the searches' points as lines of text, in a block for each protocol or search."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from tune.analysis.frames import Row
from tune.analysis.sweep_results import SweepResults
from tune.records.manifest import CellEntry
from tune.records.wording import printable, show, spread, tau_text
from tune.search.history import History
from tune.search.scores import ranked


@dataclass(frozen=True)
class Line:
    variant: str | None
    keys: dict[str, Any]
    """The values that tell the cell from the others in its block."""
    figures: list[str]
    best: bool
    notes: str


@dataclass(frozen=True)
class Block:
    title: str
    figures: list[str]
    lines: list[Line]
    row: str = "cell"
    """What a line stands for."""
    best: str = "best ACC of the complete cells on its problem"

    def labels(self) -> tuple[list[str], list[list[str]]]:
        """The headings and rows of the columns that name the cells."""
        keys = list(dict.fromkeys(key for line in self.lines for key in line.keys))
        rows = [[show(line.keys[key]) if key in line.keys else "" for key in keys] for line in self.lines]
        if any(line.variant for line in self.lines):
            keys.insert(0, "variant")
            rows = [[line.variant or "", *row] for line, row in zip(self.lines, rows, strict=True)]
        return keys, [[printable(text) for text in row] for row in rows]


def blocks(sweep: SweepResults) -> Iterator[Block]:
    pairs = list(zip(sweep.manifest.cells, sweep.rows, strict=True))
    for protocol in dict.fromkeys(cell.settings["protocol"] for cell, _ in pairs):
        figures = ["ACC", "BWT", "tau", "n"] if protocol == "tasks" else ["ACC", "BWT", "n"]
        own = [(cell, row) for cell, row in pairs if cell.settings["protocol"] == protocol]
        # Where one cell searches a key, the reader wants the others' values beside its choice.
        searched = {key: None for cell, _ in own for key in (cell.search.space if cell.search else ())}
        lines = [_line(cell, row, figures, [*cell.axes, *searched]) for cell, row in own]
        yield Block(f"protocol: {protocol}", figures, lines)


def point_blocks(sweep: SweepResults) -> Iterator[Block]:
    """Each search's points with their validation scores: the Pareto front, then the rest, best first.

    The cell's own notes stand on the first line.
    """
    for cell, history in sweep.histories.items():
        scores = [point.score for point in history.points]
        order = dict.fromkeys([*history.front, *ranked(scores), *range(len(scores))])
        lines = [_point_line(history, number) for number in order]
        marks = printable(sweep.summary["notes"][cell])
        lines[:1] = [replace(top, notes="; ".join(filter(None, [top.notes, marks]))) for top in lines[:1]]
        best = "the chosen point" if history.finished else "the best point so far"
        yield Block(f"search: {history.title(cell)}", [*history.search.maximize, "n"], lines, "point", best)


def _point_line(history: History, number: int) -> Line:
    point, objectives = history.points[number], len(history.search.maximize)
    scores = [f"{value:z.2f}" for value in point.score] if point.score else [""] * objectives
    notes = "Pareto front" if objectives > 1 and number in history.front else ""
    return Line(
        variant=None,
        keys={"point": number} | {key: point.settings[key] for key in point.values if key in point.settings},
        figures=[*scores, _share(point.seeds_done, len(point.trials))],
        best=number == history.chosen,
        notes=notes if point.score else point.status,
    )


def _line(cell: CellEntry, row: Row, figures: list[str], axes: list[str]) -> Line:
    texts = {
        "ACC": spread(row["acc_mean"], row["acc_std"]),
        "BWT": spread(row["bwt_mean"], row["bwt_std"]),
        "tau": tau_text(row["tau"], row["tau_bound"]),
        "n": _share(row["n"], len(cell.trials)),
    }
    keys = {key: cell.settings.get(key) for key in axes if key != "protocol"}
    return Line(
        variant=cell.variant,
        keys={key: value for key, value in keys.items() if value is not None},
        figures=[texts[name] for name in figures],
        best=row["best"],
        notes="" if pd.isna(row["notes"]) else printable(row["notes"]),
    )


def _share(done: int, seeds: int) -> str:
    return str(done) if done == seeds else f"{done}/{seeds}"

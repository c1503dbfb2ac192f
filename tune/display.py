"""Tables as people read them: a block for each protocol or search, and its layout in a terminal."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from tune.analysis import sheets
from tune.records.manifest import CellEntry
from tune.search.history import History
from tune.search.scores import ranked
from tune.sheet import Sheet
from tune.tables import Row, Tables
from tune.text import count, label, plain_table, printable, show, spread, tau_text

MAX_TERMINAL_ROWS = 100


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


def blocks(tables: Tables) -> Iterator[Block]:
    pairs = list(zip(tables._manifest.cells, tables._rows, strict=True))
    for protocol in dict.fromkeys(cell.settings["protocol"] for cell, _ in pairs):
        figures = ["ACC", "BWT", "tau", "n"] if protocol == "tasks" else ["ACC", "BWT", "n"]
        own = [(cell, row) for cell, row in pairs if cell.settings["protocol"] == protocol]
        # Where one cell searches a key, the reader wants the others' values beside its choice.
        searched = {key: None for cell, _ in own for key in (cell.search.space if cell.search else ())}
        lines = [_line(cell, row, figures, [*cell.axes, *searched]) for cell, row in own]
        yield Block(f"protocol: {protocol}", figures, lines)


def point_blocks(tables: Tables) -> Iterator[Block]:
    """Each search's points with their validation scores: the Pareto front, then the rest, best first.

    The cell's own notes stand on the first line.
    """
    for cell, history in tables._histories.items():
        scores = [point.score for point in history.points]
        order = dict.fromkeys([*history.front, *ranked(scores), *range(len(scores))])
        lines = [_point_line(history, number) for number in order]
        marks = printable(tables.summary["notes"][cell])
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


def print_tables(tables: Tables, console: Console) -> None:
    print_blocks(blocks(tables), console)
    print_sheets([*sheets.differences(tables), *sheets.published(tables)], console)


def print_sheets(shown: Iterable[Sheet], console: Console) -> None:
    """Text folds where the terminal is narrow; figures never do."""
    said: set[str] = set()
    for sheet in (whole.first(MAX_TERMINAL_ROWS) for whole in shown):
        table = plain_table()
        for heading, side in zip(sheet.headings, sheet.sides, strict=True):
            figures = side == "r"
            table.add_column(
                Text(heading), justify="right" if figures else "left", no_wrap=figures, overflow="fold"
            )
        for row in sheet.rows:
            table.add_row(*(Text(entry.text) for entry in row))
        console.print()
        console.print(Text(sheet.title, "bold"), table, sep="\n")
        for line in sheet.caption:
            if line not in said:
                console.print(Text(line, "dim"))
        said.update(sheet.caption)


def print_blocks(shown: Iterable[Block], console: Console) -> None:
    for block in shown:
        hidden = len(block.lines) - MAX_TERMINAL_ROWS
        console.print()
        _print_block(replace(block, lines=block.lines[:MAX_TERMINAL_ROWS]), console)
        if hidden > 0:
            more = count(hidden, f"more {block.row}")
            console.print(Text(f"and {more}: `seqml table --format md` has them all"))


def _print_block(block: Block, console: Console) -> None:
    """Notes become footnotes, and the naming columns fold into one if the terminal is too narrow for them."""
    notes = list(dict.fromkeys(line.notes for line in block.lines if line.notes))
    marks = [
        " ".join(["*"] * line.best + ([f"[{notes.index(line.notes) + 1}]"] if line.notes else []))
        for line in block.lines
    ]
    right = [*block.figures, ""] if any(marks) else block.figures
    figures = [[*line.figures, mark][: len(right)] for line, mark in zip(block.lines, marks, strict=True)]
    left, labels = block.labels()
    if _width(left, labels) + _width(right, figures) > console.width:
        left, labels = [block.row], [[label(line.variant, line.keys)] for line in block.lines]
    table = plain_table()
    for heading in left:
        table.add_column(Text(heading), overflow="fold")
    for heading in right:
        table.add_column(Text(heading), justify="right" if heading else "left", no_wrap=True)
    for line, names, numbers in zip(block.lines, labels, figures, strict=True):
        table.add_row(*map(Text, names + numbers), style="bold" if line.best else "")
    console.print(Text(block.title, "bold"), table, sep="\n")
    if any(line.best for line in block.lines):
        console.print(Text(f"* {block.best}", "dim"))
    for number, note in enumerate(notes, start=1):
        console.print(Text(f"[{number}] {note}"))


def _width(headings: list[str], rows: list[list[str]]) -> int:
    return sum(max(map(cell_len, column)) + 2 for column in zip(headings, *rows, strict=True))

"""Tables in a terminal, fitted to its width."""

from collections.abc import Iterable
from dataclasses import replace

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from tune.analysis.sweep_results import SweepResults
from tune.records.wording import count, label
from tune.render import comparisons
from tune.render.blocks import Block, blocks
from tune.render.table import Table, terminal_table

MAX_TERMINAL_ROWS = 100
FEWEST_FIGURES, ROOM_FOR_NAMES = 3, 28
"""A block of more figures goes on below, unless it leaves so many columns for its cells' names and marks."""


def print_summary(sweep: SweepResults, console: Console) -> None:
    print_blocks(blocks(sweep), console)
    print_tables([*comparisons.differences(sweep), *comparisons.published(sweep)], console)


def print_tables(shown: Iterable[Table], console: Console) -> None:
    """Text folds where the terminal is narrow; figures never do."""
    said: set[str] = set()
    for table in (whole.first(MAX_TERMINAL_ROWS) for whole in shown):
        grid = terminal_table()
        for heading, side in zip(table.headings, table.sides, strict=True):
            figures = side == "r"
            grid.add_column(
                Text(heading), justify="right" if figures else "left", no_wrap=figures, overflow="fold"
            )
        for row in table.rows:
            grid.add_row(*(Text(entry.text) for entry in row))
        console.print()
        console.print(Text(table.title, "bold"), grid, sep="\n")
        for line in table.caption:
            if line not in said:
                console.print(Text(line, "dim"))
        said.update(table.caption)


def print_blocks(shown: Iterable[Block], console: Console) -> None:
    for block in shown:
        hidden = len(block.lines) - MAX_TERMINAL_ROWS
        for part in _fitted(replace(block, lines=block.lines[:MAX_TERMINAL_ROWS]), console.width):
            console.print()
            _print_block(part, console)
        if hidden > 0:
            more = count(hidden, f"more {block.row}")
            console.print(Text(f"and {more}: `seqml table --format md` has them all"))


def _fitted(block: Block, width: int) -> list[Block]:
    """Its parts, of which the first has the marks."""
    if len(block.figures) - 1 <= FEWEST_FIGURES:
        return [block]
    first, *rest = block.parts(len(block.figures), width - ROOM_FOR_NAMES)
    return [first, *(replace(p, lines=[replace(n, best=False, notes="") for n in p.lines]) for p in rest)]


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
    grid = terminal_table()
    for heading in left:
        grid.add_column(Text(heading), overflow="fold")
    for heading in right:
        grid.add_column(Text(heading), justify="right" if heading else "left", no_wrap=True)
    for line, names, numbers in zip(block.lines, labels, figures, strict=True):
        grid.add_row(*map(Text, names + numbers), style="bold" if line.best else "")
    console.print(Text(block.title, "bold"), grid, sep="\n")
    if any(line.best for line in block.lines):
        console.print(Text(f"* {block.best}", "dim"))
    for number, note in enumerate(notes, start=1):
        console.print(Text(f"[{number}] {note}"))


def _width(headings: list[str], rows: list[list[str]]) -> int:
    return sum(max(map(cell_len, column)) + 2 for column in zip(headings, *rows, strict=True))

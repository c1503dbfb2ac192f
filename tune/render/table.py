"""A table that is ready to be read, in any markup."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import rich.table
from rich import box

CAPITALISED = ("protocol: ", "search: ")


@dataclass(frozen=True)
class Entry:
    text: str = ""
    bold: bool = False
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    sides: str
    """For each column, "l" if it holds users' text, or "r" if it holds figures."""
    rows: list[list[Entry]]
    groups: list[tuple[str, int]] = field(default_factory=list)
    """Headings above the headings, and how many columns each spans."""
    caption: list[str] = field(default_factory=list)

    @property
    def heading(self) -> str:
        """A title that begins with a metric's name keeps its spelling."""
        return self.title[0].upper() + self.title[1:] if self.title.startswith(CAPITALISED) else self.title

    @cached_property
    def numbers(self) -> dict[str, int]:
        notes = dict.fromkeys(note for row in self.rows for entry in row for note in entry.notes)
        return {note: number for number, note in enumerate(notes, start=1)}

    def mark(self, entry: Entry) -> str:
        return ",".join(map(str, sorted(self.numbers[note] for note in entry.notes)))

    def first(self, rows: int, option: str = "") -> Self:
        if len(self.rows) <= rows:
            return self
        rest = f"The first {rows} of {len(self.rows):,} rows: `seqml table {option}--format md` has them all."
        return replace(self, rows=self.rows[:rows], caption=[*self.caption, rest])


def from_columns(title: str, columns: Iterable[tuple[str, str, list[str]]], caption: list[str]) -> Table:
    """Each column is a heading, a side and its texts. One without any text is left out."""
    headings, sides, texts = zip(*(column for column in columns if any(column[2])), strict=True)
    rows = [[Entry(text) for text in row] for row in zip(*texts, strict=True)]
    return Table(title, list(headings), "".join(sides), rows, caption=caption)


def terminal_table() -> rich.table.Table:
    return rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)

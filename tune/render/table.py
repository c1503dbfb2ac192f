"""A table that is ready to be read, in any markup."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

CAPITALISED = ("protocol: ", "search: ")
LETTERS = "abcdefghjkmnpqrstuvwxyz"
"""Without those that look like 1 or 0."""


@dataclass(frozen=True)
class Entry:
    text: str = ""
    bold: bool = False
    notes: tuple[str, ...] = ()
    arrow: str = ""
    """It follows a number that is higher or lower than the baseline's."""


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    sides: str
    """For each column, "l" if it holds users' text, or "r" if it holds numbers."""
    rows: list[list[Entry]]
    groups: list[tuple[str, int]] = field(default_factory=list)
    """Headings above the headings, and how many columns each spans."""
    caption: list[str] = field(default_factory=list)
    starred: Collection[int] = ()
    """The rows that have a star in a terminal, where bold type may not show."""
    star: str = ""
    """What it means."""

    @property
    def names(self) -> int:
        """How many columns name a row: those before its first number, or else all but the last."""
        return self.sides.index("r") if "r" in self.sides else len(self.sides) - 1

    @property
    def heading(self) -> str:
        """The title, capitalised. A title that begins with a metric's name keeps its spelling."""
        return self.title[0].upper() + self.title[1:] if self.title.startswith(CAPITALISED) else self.title

    @property
    def full_headings(self) -> list[str]:
        """Each heading after that of its group, for a markup with one line of headings."""
        groups = [name for name, span in self.groups for _ in range(span)] or [""] * len(self.headings)
        return [f"{group} {heading}".strip() for group, heading in zip(groups, self.headings, strict=True)]

    @cached_property
    def marks(self) -> dict[str, str]:
        """The mark of each footnote. A letter in brackets is no part of a number, even as plain text."""
        notes = dict.fromkeys(note for row in self.rows for entry in row for note in entry.notes)
        return {note: f"[{letters(number)}]" for number, note in enumerate(notes)}

    def mark(self, entry: Entry) -> str:
        return "".join(sorted(self.marks[note] for note in entry.notes))

    def first(self, rows: int) -> Self:
        if len(self.rows) <= rows:
            return self
        rest = f"These are the first {rows} of {len(self.rows):,} rows."
        return replace(self, rows=self.rows[:rows], caption=[*self.caption, rest])


def from_columns(title: str, columns: Iterable[tuple[str, str, list[str]]], caption: list[str]) -> Table:
    """Make a table. Each column is a heading, a side and its texts. One without any text is left out."""
    headings, sides, texts = zip(*(column for column in columns if any(column[2])), strict=True)
    rows = [[Entry(text) for text in row] for row in zip(*texts, strict=True)]
    return Table(title, list(headings), "".join(sides), rows, caption=caption)


def letters(number: int) -> str:
    """Return the letters of a number from 0: a, b, and after z, aa."""
    rounds, place = divmod(number, len(LETTERS))
    return (letters(rounds - 1) if rounds else "") + LETTERS[place]

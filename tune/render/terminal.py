"""Tables in a terminal: each row on one line, and nothing lost, whatever the width."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from tune.render.table import Entry, Table, letters

GAP = 2
LEAST_FOR_NAMES, ROOM_FOR_NAMES = 8, 28
"""A table is split if its numbers leave less than the least, and its names then get this room."""
LONGEST_REMARK = 20


@dataclass(frozen=True)
class Column:
    heading: str
    side: str
    texts: list[str]
    bold: Collection[int] = ()

    @property
    def width(self) -> int:
        return max(map(cell_len, [*self.heading.split("\n"), *self.texts]))

    def padded(self, text: str, width: int) -> str:
        space = " " * (width - cell_len(text))
        return space + text if self.side == "r" else text + space


def print_tables(tables: Iterable[Table], console: Console, command: str = "", most: int = 100) -> None:
    """Print the tables. `command` gives the rows past the `most`."""
    said: set[str] = set()
    labels: dict[str, str] = {}
    for whole in tables:
        table = whole.first(most)
        if _width([*chain(*_columns(table))]) > console.width:
            table = _remarks_as_notes(table)
        names, numbers, marks = _columns(table)
        room = console.width - _width([*numbers, *marks]) - GAP
        if room < min(LEAST_FOR_NAMES, _width(names)):
            room = min(ROOM_FOR_NAMES, console.width // 3)
        names, legend = _shortened(names, room, labels)
        room = console.width - _width([*names, *marks]) - (GAP if names or marks else 0)
        for number, part in enumerate(_parts(numbers, room)):
            console.print()
            if title := (f"{table.title}, continued" if number else table.title):
                console.print(Text(title, "bold"))
            shown = [n for n in range(len(table.rows)) if not number or any(c.texts[n].strip() for c in part)]
            _print_grid([*names, *part, *(() if number else marks)], shown, console)
        for key, text in [*legend.items(), *((mark, note) for note, mark in table.marks.items())]:
            for place, line in enumerate(Text(text).wrap(console, max(console.width - len(key) - 1, 1))):
                console.print(Text(f"{' ' * len(key) if place else key} {line.plain.rstrip()}"))
        caption = [line for line in table.caption if line not in said]
        if marks:
            console.print(Text(f"* {table.star}", "dim"))
        for sentence in caption:
            console.print(Text(sentence, "dim"))
        said.update(caption)
        if len(whole.rows) > most:
            where = f"To see them all: {command}" if command else "The other formats have them all."
            console.print(Text(where, "dim"), soft_wrap=True)


def _columns(table: Table) -> tuple[list[Column], list[Column], list[Column]]:
    """Return the columns that name a row, those from its first number on, and that of its stars, if any."""
    columns = []
    for number, (heading, side) in enumerate(zip(table.full_headings, table.sides, strict=True)):
        entries = [row[number] for row in table.rows]
        after = max((len(entry.arrow) for entry in entries), default=0)
        texts = [f"{table.mark(entry)} {entry.text}".strip() + entry.arrow.ljust(after) for entry in entries]
        bold = {row for row, entry in enumerate(entries) if entry.bold}
        columns.append(Column(heading + " " * after, side, texts, bold))
    stars = ["*" if number in table.starred else "" for number in range(len(table.rows))]
    return columns[: table.names], columns[table.names :], [Column("", "l", stars)] if any(stars) else []


def _remarks_as_notes(table: Table) -> Table:
    def short(place: int, entry: Entry) -> Entry:
        remark = place >= table.names and table.sides[place] == "l"
        return Entry(notes=(entry.text,)) if remark and cell_len(entry.text) > LONGEST_REMARK else entry

    return replace(table, rows=[[short(*pair) for pair in enumerate(row)] for row in table.rows])


def _shortened(names: list[Column], room: int, labels: dict[str, str]) -> tuple[list[Column], dict[str, str]]:
    """Replace the emptiest and widest columns with one of letters, which the legend spells out."""
    if not names or _width(names) <= room:
        return names, {}
    kept: list[Column] = []
    for column in sorted(names, key=lambda column: (column.texts.count(""), column.width)):
        if _width([*kept, column]) + GAP + len("name") <= room:
            kept.append(column)
    gone = [column for column in names if column not in kept]
    texts = [
        " ".join(
            _format_setting(column.heading, text) for column, text in zip(gone, row, strict=True) if text
        )
        for row in zip(*(column.texts for column in gone), strict=True)
    ]
    legend = {labels.setdefault(text, letters(len(labels)).upper()): text for text in texts if text}
    short = Column("name", "l", [labels.get(text, "") for text in texts])
    return [
        short if column is gone[0] else column for column in names if column is gone[0] or column in kept
    ], legend


def _format_setting(heading: str, text: str) -> str:
    return f"{heading}: {text}" if "=" in text else f"{heading}={text}"


def _parts(columns: list[Column], room: int) -> list[list[Column]]:
    """Split the columns into as few parts as fit, of about one width.

    A heading that fills the room is folded.
    """
    columns = [
        replace(column, heading="\n".join(chop_cells(column.heading, max(room, 8)))) for column in columns
    ]

    def within(most: int) -> list[list[Column]]:
        parts = [columns[:1]]
        for column in columns[1:]:
            if _width([*parts[-1], column]) > most:
                parts.append([])
            parts[-1].append(column)
        return parts

    parts = within(room)
    while len(parts) > 1 and room > max(column.width for column in columns):
        if len(narrower := within(room := room - 1)) > len(parts):
            break
        parts = narrower
    return parts


def _print_grid(columns: list[Column], rows: Iterable[int], console: Console) -> None:
    widths = [column.width for column in columns]

    def line(texts: Iterable[str], bold: Iterable[bool]) -> None:
        cells = zip(map(Column.padded, columns, texts, widths), bold, strict=True)
        text = Text(" " * GAP).join(Text(cell, "bold" if strong else "") for cell, strong in cells)
        text.rstrip()
        console.print(text, soft_wrap=True)

    for headings in zip_longest(*(column.heading.split("\n") for column in columns), fillvalue=""):
        line(headings, [True] * len(columns))
    console.print(("-" if console.options.ascii_only else "─") * min(_width(columns), console.width))
    for row in rows:
        line((column.texts[row] for column in columns), (row in column.bold for column in columns))


def _width(columns: Sequence[Column]) -> int:
    return max(0, sum(column.width + GAP for column in columns) - GAP)

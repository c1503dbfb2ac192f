"""Tables as Markdown, in which users' text stays text."""

import re
from collections.abc import Iterable

from tune.render.table import Entry, Table


def to_markdown(tables: Iterable[Table]) -> str:
    return "\n".join(map(_markdown_table, tables))


def _markdown_table(table: Table) -> str:
    def cell(entry: Entry, side: str) -> str:
        text = entry.text if side == "r" else _markdown(entry.text)
        text = (f"**{text}**" if entry.bold else text) + entry.arrow
        return f"{text} {table.mark(entry)}".strip() if entry.notes else text

    lines = [
        [*map(_markdown, table.full_headings)],
        ["---:" if side == "r" else "---" for side in table.sides],
        *(list(map(cell, row, table.sides)) for row in table.rows),
    ]
    body = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    notes = [f"{mark} {_markdown(note)}" for note, mark in table.marks.items()]
    caption = _markdown(" ".join(table.caption))
    return "\n\n".join(filter(None, [_markdown(table.heading), body, caption, *notes])) + "\n"


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<|&~$])", r"\\\1", text)

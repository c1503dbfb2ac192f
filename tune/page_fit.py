"""How a table fits a paper's page: where its text must wrap, and where its rows go on in another part."""

import math
from itertools import product

from tune.sheet import Entry, Sheet

SHORT, LONG = 397, 650
"""Points: the sides of a text block of 5.5 by 9 inches."""
SLACK = 25
"""For bold figures, footnote marks and wide signs."""
NORMAL, SMALL = (5.0, 12), (4.25, 6)
"""The points of a character and between two columns, at 10 pt and in a tightened \\footnotesize."""
NORMAL_LINE, SMALL_LINE = 12, 9.5
AROUND = 110
"""Points of height for the headings, rules and notes."""
NARROWEST, WIDEST = 12, 150


def wrapping(sheet: Sheet) -> tuple[int | None, int]:
    """The characters to which text columns are held in the small size, or None if the table fits as it is;
    and the height of the page that it needs."""
    columns = [
        (side, len(heading), max((len(row[number].text) for row in sheet.rows), default=0))
        for number, (side, heading) in enumerate(zip(sheet.sides, sheet.headings, strict=True))
    ]
    longest = max(NARROWEST, *(text for _, _, text in columns))

    def fits(most: int, page: int, character: float, gap: float) -> bool:
        widths = (max(heading, text if side == "r" else min(text, most)) for side, heading, text in columns)
        return sum(width * character + gap for width in widths) <= page - SLACK

    if fits(longest, SHORT, *NORMAL):
        return None, LONG
    upright, sideways = (SHORT, LONG), (LONG, SHORT)
    choices = product((upright, sideways), range(min(longest, WIDEST), NARROWEST - 1, -1))
    fitting = ((most, height) for (width, height), most in choices if fits(most, width, *SMALL))
    return next(fitting, (NARROWEST, SHORT))


def parts(sheet: Sheet, wrap: int | None, height: int) -> list[list[list[Entry]]]:
    """The rows, in runs that each fit the page's height."""
    room = (height - AROUND) / (SMALL_LINE if wrap else NORMAL_LINE)
    runs: list[list[list[Entry]]] = [[]]
    used = 0
    for row in sheet.rows:
        texts = (entry.text for entry, side in zip(row, sheet.sides, strict=True) if side == "l")
        lines = max((math.ceil(len(text) / wrap) or 1 for text in texts), default=1) if wrap else 1
        if used and used + lines > room:
            runs.append([])
            used = 0
        runs[-1].append(row)
        used += lines
    return runs

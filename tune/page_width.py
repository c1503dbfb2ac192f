"""Whether a table fits the width of a paper's page, and where its text must wrap if not."""

from itertools import product

from tune.sheet import Sheet

UPRIGHT, SIDEWAYS = 397, 650
"""Points: a text block of 5.5 by 9 inches."""
SLACK = 25
"""For bold figures, footnote marks and wide signs."""
NORMAL, SMALL = (5.0, 12), (4.25, 6)
"""The points of a character and between two columns, at 10 pt and in a tightened \\footnotesize."""
NARROWEST, WIDEST = 12, 150


def wrapping(sheet: Sheet) -> int | None:
    """None if it fits as it is; else the characters to which text columns are held, in the small size."""
    columns = [
        (side, len(heading), max((len(row[number].text) for row in sheet.rows), default=0))
        for number, (side, heading) in enumerate(zip(sheet.sides, sheet.headings, strict=True))
    ]
    longest = max(NARROWEST, *(text for _, _, text in columns))

    def fits(most: int, page: int, character: float, gap: float) -> bool:
        widths = (max(heading, text if side == "r" else min(text, most)) for side, heading, text in columns)
        return sum(width * character + gap for width in widths) <= page - SLACK

    if fits(longest, UPRIGHT, *NORMAL):
        return None
    choices = product((UPRIGHT, SIDEWAYS), range(min(longest, WIDEST), NARROWEST - 1, -1))
    return next((most for page, most in choices if fits(most, page, *SMALL)), NARROWEST)

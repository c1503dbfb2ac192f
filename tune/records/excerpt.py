"""The start and the end of a text that may grow without limit, such as what a trial prints."""

import re
from dataclasses import dataclass
from typing import Self

from tune.records.wording import printable

KEPT = 50_000
"""Characters at each end."""

_GAP = re.compile(r"\n\[(\d[\d,]{0,30}) characters left out\]\n")


@dataclass(frozen=True)
class Excerpt:
    head: str = ""
    skipped: int = 0
    tail: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse what `str` gave."""
        if gap := _GAP.match(text, KEPT):
            return cls(text[:KEPT], int(gap[1].replace(",", "")), text[gap.end() :])
        return cls(text[:KEPT], 0, text[KEPT:])

    def __str__(self) -> str:
        gap = f"\n[{self.skipped:,} characters left out]\n" if self.skipped else ""
        return self.head + gap + self.tail

    def plus(self, text: str, skipped: int = 0) -> "Excerpt":
        """Return a copy with `text` at its end, after a gap of `skipped` characters."""
        if skipped:
            return Excerpt(self.head, self.skipped + len(self.tail) + skipped).plus(text)
        room = 0 if self.skipped else KEPT - len(self.head)
        tail = self.tail + text[room:]
        return Excerpt(self.head + text[:room], self.skipped + max(0, len(tail) - KEPT), tail[-KEPT:])


def sanitize(text: str) -> str:
    """Return lines that cannot move a terminal's cursor. Each redrawing of a progress bar becomes a line."""
    return re.sub(r"[^\n\t]+", lambda part: printable(part[0]), re.sub(r"\r\n?", "\n", text))

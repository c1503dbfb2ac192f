"""Users' text in a figure: in a font that has its characters, and within the room that it is given."""

import textwrap
from functools import cache

from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, fontManager
from matplotlib.ft2font import FT2Font, LoadFlags
from matplotlib.text import Text

from tune.records.wording import printable
from tune.render.table import letters

FAMILY = "DejaVu Sans"


class FittedFigure(Figure):
    """A figure that replaces what it cannot draw with a letter in brackets, for the caption to spell out."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__((width, height), layout="constrained")
        self._stand_ins: dict[str, str] = {}
        self._families = {FAMILY: None}

    def fit(self, text: str, room: float, size: float = 9, lines: int = 3) -> str:
        """Wrap the text to `room` inches at `size` points."""
        text = printable(text)
        drawable = " ".join(map(self._drawable, text.split(" ")))
        rows, columns = [drawable], len(drawable)
        while columns > 1 and (widest := max(inches(row, size) for row in rows)) > room:
            columns = max(1, min(columns - 1, int(1.1 * columns * room / widest)))
            rows = textwrap.wrap(drawable, columns, break_on_hyphens=False) or [""]
        if len(rows) > lines:
            end, last = f"… {self._stand_in(text)}", rows[lines - 1]
            while last and inches(last + end, size) > room:
                last = last[:-1]
            rows[lines - 1 :] = [last + end]
        return "\n".join(rows)

    def grow(self, height: float) -> None:
        self.set_figheight(self.get_figheight() + height)

    def finish(self) -> str:
        """Give its texts their fonts, and return what the caption has to add."""
        if len(self._families) > 1:
            for text in self.findobj(Text):
                text.set_fontfamily(list(self._families))
        return "".join(f" {mark} is “{text}”." for text, mark in self._stand_ins.items())

    def _drawable(self, word: str) -> str:
        key, equals, value = word.partition("=")
        if equals and key.isascii():
            return key + equals + self._drawable(value)
        glyphs = [glyph for character in word if (glyph := _glyph(character))]
        if len(glyphs) < len(word):
            return self._stand_in(word)
        self._families |= {family: None for family, _ in glyphs}
        return word

    def _stand_in(self, text: str) -> str:
        return self._stand_ins.setdefault(text, f"[{letters(len(self._stand_ins)).upper()}]")


def inches(text: str, size: float = 9) -> float:
    """Return the width of its longest line, with a little to spare."""
    ems = max(sum((_glyph(character) or ("", 1.0))[1] for character in line) for line in text.split("\n"))
    return 1.04 * ems * size / 72


def height(texts: list[str], size: float = 9) -> float:
    """Return the height of the tallest text, in inches."""
    return 1.25 * size / 72 * max((text.count("\n") + 1 for text in texts), default=0)


@cache
def _glyph(character: str) -> tuple[str, float] | None:
    """Return the first family that has it, and its width in ems."""
    for family, path in _fonts().items():
        if (font := _opened(path)) and font.get_char_index(ord(character)):
            font.set_size(100, 72)
            glyph = font.load_char(ord(character), LoadFlags.NO_HINTING)
            return family, glyph.linearHoriAdvance / 65536 / 100
    return None


@cache
def _fonts() -> dict[str, str]:
    """Return the machine's plain faces, sans-serif ones first. Last Resort has a box for every character."""
    plain = [
        font
        for font in fontManager.ttflist
        if (font.style, font.weight, font.stretch) == ("normal", 400, "normal")
        and not font.name.replace(" ", "").lstrip(".").startswith(("LastResort", "cm"))
    ]
    plain.sort(key=lambda font: ("Sans" not in font.name, font.name, font.fname))
    return {FAMILY: findfont(FAMILY)} | {font.name: font.fname for font in plain if font.name != FAMILY}


def _opened(path: str) -> FT2Font | None:
    """Open a scalable font, or return None. matplotlib's list of fonts may be older than their files."""
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return None
    return font if font.scalable else None

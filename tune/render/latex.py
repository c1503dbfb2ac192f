"""Tables as LaTeX that fits a paper's page, in which users' text stays text."""

import math
import re
from collections.abc import Iterable
from itertools import product

from tune.render.table import Entry, Table

SHORT, LONG = 397, 650
"""Points: the sides of a text block of 5.5 by 9 inches."""
SLACK = 25
"""For bold numbers and wide signs."""
NORMAL, SMALL = (5.0, 12), (4.25, 6)
"""The points of a character and between two columns, at 10 pt and in a tightened \\footnotesize."""
LINE, AROUND = 12, 110
"""Points of height for a line, and for the headings, rules and notes."""
NARROWEST, WIDEST = 12, 150


def to_latex(tables: Iterable[Table]) -> str:
    return "\n".join(map(_latex_table, tables))


def to_tabular(table: Table) -> str:
    """Return one tabular and nothing else. What its caption should say stands above it in comments."""
    comments = [rf"{table.title}. Needs \usepackage{{booktabs}}.", *table.caption]
    columns = "@{}" + "@{~~}".join(table.sides)  # LaTeX's own gaps leave no room for three orders and a mean
    return "\n".join([*(f"% {line}" for line in comments), *_environment(table, "tabular", columns), ""])


def _latex_table(table: Table) -> str:
    wrap, height = _wrapping(table)
    notes = [
        *map(_latex, [f"{table.heading}.", *table.caption]),
        *(rf"\textsuperscript{{{mark}}}\,{_latex(note)}." for note, mark in table.marks.items()),
    ]
    widest = (max(len(entry.text) for entry in row) for row in table.rows)
    tall = sum(math.ceil(length / wrap) if wrap else 1 for length in widest) * LINE + AROUND > height
    body = "\n".join(_environment(table, "longtable" if tall else "tabular", table.sides, wrap))
    return "\n".join(
        [
            rf"% {table.title}. Needs \usepackage{{booktabs{',longtable' if tall else ''}}}.",
            r"\par\noindent{\footnotesize\setlength{\tabcolsep}{3pt}%" + f"\n{body}}}" if wrap else body,
            rf"\par\smallskip{{\footnotesize {' '.join(notes)}\par}}\medskip",
            "",
        ]
    )


def _environment(table: Table, kind: str, columns: str, wrap: int | None = None) -> list[str]:
    def cell(entry: Entry, side: str) -> str:
        if side == "r":
            text = _latex_number(entry.text)
        else:
            text = _latex_box(entry.text, wrap) if wrap and len(entry.text) > wrap else _latex(entry.text)
        text = rf"\textbf{{{text}}}" if entry.bold else text
        text += rf"\rlap{{\textsuperscript{{{_latex(entry.arrow)}}}}}" if entry.arrow else ""
        return rf"\textsuperscript{{{table.mark(entry)}}}\,{text}" if entry.notes else text

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    spans, rules, first = [], [], 1
    for name, span in table.groups:
        spans.append(rf"\multicolumn{{{span}}}{{c}}{{{_latex(name)}}}")
        rules += [rf"\cmidrule(lr){{{first}-{first + span - 1}}}"] if name else []
        first += span
    return [
        rf"\begin{{{kind}}}{{{columns}}}",
        r"\toprule",
        *([line(spans), " ".join(rules)] if spans else []),
        line(map(_latex_heading, table.headings)),
        r"\midrule\endhead" if kind == "longtable" else r"\midrule",
        *(line(map(cell, row, table.sides)) for row in table.rows),
        r"\bottomrule",
        rf"\end{{{kind}}}",
    ]


_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi mathit{o} pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
)
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # a row's \\ would take these for its own
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "↑": r"$\uparrow$",
        "↓": r"$\downarrow$",
        "→": r"${\scriptstyle\to}$",
        **{chr(code): rf"$\{name}$" for code, name in enumerate(_GREEK.split(), start=0x3B1)},
        "“": "``",
        "”": "''",
    }
)


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX))


def _latex_heading(text: str) -> str:
    """Set a heading. An order of domains is small, and so no wider than its numbers."""
    if "→" in text:
        return rf"{{\footnotesize {_latex(text)}}}"
    return r"$\tau$" if text == "tau" else _latex(text)


def _latex_box(text: str, characters: int) -> str:
    """Put text in a box that wraps, also within a word such as method.memory_tasks=1."""
    pieces = map(_latex, re.split(r"(?<=[=_])|(?<=[a-z]\.)(?=[a-z])", text))
    broken = r"\allowbreak{}".join(pieces)
    return rf"\parbox[t]{{{characters / 2:g}em}}{{\raggedright\hangindent=0.7em {broken}\strut}}"


def _latex_number(text: str) -> str:
    """Set a number, with its spread small and close."""
    signed = text.replace("-", "$-$").replace(">", "$>$").replace("<", "$<$").replace("[", "{[}")
    return re.sub(" ± (.+)", r"{\\footnotesize\\,$\\pm$\\,\1}", signed)


def _length(table: Table, entry: Entry) -> int:
    """Return an entry's width in characters. A mark is set small, and its brackets are narrow."""
    return len(entry.text) + len(table.mark(entry)) // 2


def _wrapping(table: Table) -> tuple[int | None, int]:
    """Return the characters to which text columns are held, and the height of the page that the table needs.

    The characters are of the small size, or None if the table fits as it is.
    """
    columns = [
        (side, len(heading), max((_length(table, row[number]) for row in table.rows), default=0))
        for number, (side, heading) in enumerate(zip(table.sides, table.headings, strict=True))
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

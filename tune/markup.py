"""Tables as Markdown or LaTeX, in which users' text stays text."""

import re
from collections.abc import Iterable

from tune.page_fit import parts, wrapping
from tune.sheet import Entry, Sheet


def to_markdown(sheets: Iterable[Sheet]) -> str:
    return "\n".join(map(_markdown_sheet, sheets))


def _markdown_sheet(sheet: Sheet) -> str:
    def cell(entry: Entry, side: str) -> str:
        text = entry.text if side == "r" else _markdown(entry.text)
        text = f"**{text}**" if entry.bold else text
        return f"{text} ({sheet.mark(entry)})".strip() if entry.notes else text

    groups = [name for name, span in sheet.groups for _ in range(span)] or [""] * len(sheet.headings)
    lines = [
        [
            _markdown(f"{group} {heading}".strip())
            for group, heading in zip(groups, sheet.headings, strict=True)
        ],
        ["---:" if side == "r" else "---" for side in sheet.sides],
        *(list(map(cell, row, sheet.sides)) for row in sheet.rows),
    ]
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    notes = [" ".join(sheet.caption), *(f"({number}) {note}" for note, number in sheet.numbers.items())]
    return "\n\n".join([_markdown(sheet.heading), table, *map(_markdown, filter(None, notes))]) + "\n"


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<|&~$])", r"\\\1", text)


def to_latex(sheets: Iterable[Sheet]) -> str:
    return "\n".join(map(_latex_sheet, sheets))


def _latex_sheet(sheet: Sheet) -> str:
    wrap, height = wrapping(sheet)

    def cell(entry: Entry, side: str) -> str:
        if side == "r":
            text = _latex_figure(entry.text)
        else:
            text = _latex_box(entry.text, wrap) if wrap and len(entry.text) > wrap else _latex(entry.text)
        text = rf"\textbf{{{text}}}" if entry.bold else text
        return rf"\textsuperscript{{{sheet.mark(entry)}}}\,{text}" if entry.notes else text

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    spans, rules, first = [], [], 1
    for name, span in sheet.groups:
        spans.append(rf"\multicolumn{{{span}}}{{c}}{{{_latex(name)}}}")
        rules += [rf"\cmidrule(lr){{{first}-{first + span - 1}}}"] if name else []
        first += span
    notes = [
        *map(_latex, [f"{sheet.heading}.", *sheet.caption]),
        *(rf"\textsuperscript{{{number}}}{_latex(note)}." for note, number in sheet.numbers.items()),
    ]

    def part(rows: list[list[Entry]], below: str) -> str:
        return "\n".join(
            [
                rf"% {sheet.title}. Needs \usepackage{{booktabs}}.",
                *([r"\par\noindent{\footnotesize\setlength{\tabcolsep}{3pt}%"] if wrap else []),
                rf"\begin{{tabular}}{{{sheet.sides}}}",
                r"\toprule",
                *([line(spans), " ".join(rules)] if spans else []),
                line(r"$\tau$" if text == "tau" else _latex(text) for text in sheet.headings),
                r"\midrule",
                *(line(map(cell, row, sheet.sides)) for row in rows),
                r"\bottomrule",
                r"\end{tabular}" + "}" * bool(wrap),
                rf"\par\smallskip{{\footnotesize {below}\par}}\medskip",
                "",
            ]
        )

    *earlier, last = parts(sheet, wrap, height)
    continued = _latex(f"{sheet.heading}. The table goes on, and its notes follow its last part.")
    return "\n".join([*(part(rows, continued) for rows in earlier), part(last, " ".join(notes))])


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
        "“": "``",
        "”": "''",
    }
)


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX))


def _latex_box(text: str, characters: int) -> str:
    """Wraps also within a word such as method.memory_tasks=1."""
    pieces = map(_latex, re.split(r"(?<=[=_])|(?<=[a-z]\.)(?=[a-z])", text))
    broken = r"\allowbreak{}".join(pieces)
    return rf"\parbox[t]{{{characters / 2:g}em}}{{\raggedright\hangindent=0.7em {broken}\strut}}"


def _latex_figure(text: str) -> str:
    return (
        text.replace("-", "$-$")
        .replace("±", r"$\pm$")
        .replace(">", "$>$")
        .replace("<", "$<$")
        .replace("[", "{[}")
    )

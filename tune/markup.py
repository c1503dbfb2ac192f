"""Tables as Markdown or LaTeX, in which users' text stays text."""

import re
from collections.abc import Iterable

from tune.display import Block


def _grid(block: Block) -> tuple[list[str], list[list[str]], str]:
    """Headings, rows, and "l" or "r" for each column. The first "r" decides which row is best."""
    left, labels = block.labels()
    notes = ["notes"] if any(line.notes for line in block.lines) else []
    rows = [
        [*names, *line.figures, *[line.notes] * len(notes)]
        for names, line in zip(labels, block.lines, strict=True)
    ]
    return (
        [*left, *block.figures, *notes],
        rows,
        "l" * len(left) + "r" * len(block.figures) + "l" * len(notes),
    )


def to_markdown(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        headings, rows, sides = _grid(block)
        lines = [[_markdown(text) for text in headings], ["---:" if side == "r" else "---" for side in sides]]
        for line, row in zip(block.lines, rows, strict=True):
            cells = [text if side == "r" else _markdown(text) for text, side in zip(row, sides, strict=True)]
            if line.best:
                cells[sides.index("r")] = f"**{cells[sides.index('r')]}**"
            lines.append(cells)
        table = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
        parts.append(f"{_markdown(block.title[0].upper() + block.title[1:])}\n\n{table}")
    return "\n".join(parts)


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<|&~$])", r"\\\1", text)


def to_latex(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        headings, rows, sides = _grid(block)
        lines = []
        for line, row in zip(block.lines, rows, strict=True):
            cells = [
                _latex_figure(t) if side == "r" else _latex(t) for t, side in zip(row, sides, strict=True)
            ]
            if line.best:
                cells[sides.index("r")] = rf"\textbf{{{cells[sides.index('r')]}}}"
            lines.append(" & ".join(cells) + r" \\")
        head = " & ".join(r"$\tau$" if text == "tau" else _latex(text) for text in headings)
        parts.append(
            "\n".join(
                [
                    rf"% {block.title}. Needs \usepackage{{booktabs}}.",
                    rf"\begin{{tabular}}{{{sides}}}",
                    *(r"\toprule", head + r" \\", r"\midrule", *lines, r"\bottomrule"),
                    "\\end{tabular}\n",
                ]
            )
        )
    return "\n".join(parts)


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
    }
)


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(_LATEX))


def _latex_figure(text: str) -> str:
    return text.replace("-", "$-$").replace("±", r"$\pm$").replace(">", "$>$")

"""Every figure that a sweep's stored results allow."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from matplotlib.figure import Figure

from seqml.errors import InputError
from tune.analysis.sweep_results import SweepResults
from tune.render.report.figures import cells, searches, sequences, training, trials
from tune.render.report.figures.series import Palette
from tune.render.report.figures.style import ReportFigure, styled


@dataclass(frozen=True)
class SavedFigure:
    name: str
    title: str
    caption: str
    png: bytes
    pdf: bytes


def draw(sweep: SweepResults, name: str) -> Figure:
    """Draw the report's figure of this name."""
    names = []
    with styled():
        for drawn in draw_figures(sweep):
            if drawn.name == name:
                drawn.figure.draw_without_rendering()  # Ticks take the style in which they are first drawn.
                return drawn.figure
            names.append(drawn.name)
    known = f"Its figures are {', '.join(names)}." if names else "It has no results to draw."
    raise InputError(f"{sweep.subject} has no figure {name!r:.80}. {known}")


def saved_figures(sweep: SweepResults, *, pdf: bool = True) -> list[SavedFigure]:
    with styled():
        return [
            SavedFigure(
                figure.name,
                figure.title,
                figure.caption,
                _saved(figure, "png"),
                _saved(figure, "pdf") if pdf else b"",
            )
            for figure in draw_figures(sweep)
        ]


def draw_figures(sweep: SweepResults) -> Iterator[ReportFigure]:
    protocols = dict.fromkeys(cell.protocol for cell in sweep.cells)
    palettes = {name: Palette([cell for cell in sweep.cells if cell.protocol == name]) for name in protocols}
    several = len(palettes) > 1
    for protocol, palette in palettes.items():
        yield from sequences.draw(sweep, palette)
        for kind in (cells.draw, trials.draw_matrices, training.draw):
            for drawn in kind(sweep, palette):
                name = f"{drawn.name}-" + re.sub(r"\W", "-", protocol)
                yield replace(drawn, name=name, title=f"{drawn.title} ({protocol})") if several else drawn
        yield from trials.draw_rates(sweep, palette)
    yield from searches.draw(sweep, list(palettes.values()))


def _saved(drawn: ReportFigure, form: str) -> bytes:
    file = io.BytesIO()
    # Without a date, the same results give the same file.
    drawn.figure.savefig(file, format=form, metadata={"CreationDate": None} if form == "pdf" else None)
    drawn.figure.set_layout_engine("none")
    return file.getvalue()

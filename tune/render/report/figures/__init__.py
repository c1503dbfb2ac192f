"""Every figure that a sweep's stored results allow."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace

import matplotlib.style
from matplotlib.figure import Figure

from seqml.errors import InputError
from tune.analysis.sweep_results import SweepResults
from tune.render.report.figures import cells, searches, sequences, training, trials
from tune.render.report.figures.style import SETTINGS, ReportFigure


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
    with matplotlib.style.context(["default", SETTINGS]):
        for drawn in draw_figures(sweep):
            if drawn.name == name:
                return drawn.figure
            names.append(drawn.name)
    known = f"Its figures are {', '.join(names)}." if names else "It has no results to draw."
    raise InputError(f"{sweep.subject} has no figure {name!r:.80}. {known}")


def saved_figures(sweep: SweepResults, *, pdf: bool = True) -> list[SavedFigure]:
    with matplotlib.style.context(["default", SETTINGS]):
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
    for kind in (sequences, cells, trials, training, searches):
        for drawn in kind.draw(sweep):
            yield replace(drawn, caption=drawn.caption + drawn.figure.finish())


def _saved(drawn: ReportFigure, form: str) -> bytes:
    file = io.BytesIO()
    # Without a date, the same results give the same file.
    drawn.figure.savefig(file, format=form, metadata={"CreationDate": None} if form == "pdf" else None)
    drawn.figure.set_layout_engine("none")
    return file.getvalue()

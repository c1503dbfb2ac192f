"""Every figure that a sweep's stored results allow."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace

import matplotlib.style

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

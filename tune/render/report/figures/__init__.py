"""Every figure that a sweep's stored results allow."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace

import matplotlib.style

from tune.analysis.sweep_results import SweepResults
from tune.render.report.figures import cells, searches, sequences, training, trials
from tune.render.report.figures.style import SETTINGS, Drawing


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    png: bytes
    pdf: bytes


def pictures(sweep: SweepResults, *, pdf: bool = True) -> list[Picture]:
    with matplotlib.style.context(["default", SETTINGS]):
        return [
            Picture(
                each.name, each.title, each.caption, _saved(each, "png"), _saved(each, "pdf") if pdf else b""
            )
            for each in drawings(sweep)
        ]


def drawings(sweep: SweepResults) -> Iterator[Drawing]:
    for kind in (sequences, cells, trials, training, searches):
        for drawing in kind.draw(sweep):
            yield replace(drawing, caption=drawing.caption + drawing.figure.finish())


def _saved(drawing: Drawing, form: str) -> bytes:
    file = io.BytesIO()
    # Without a date, the same results give the same file.
    drawing.figure.savefig(file, format=form, metadata={"CreationDate": None} if form == "pdf" else None)
    drawing.figure.set_layout_engine("none")
    return file.getvalue()

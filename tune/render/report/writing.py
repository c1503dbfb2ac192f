"""Writes a sweep's report and figures into its folder."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

import seqml
from tune.analysis.sweep_results import SweepResults
from tune.render.exports import to_csv
from tune.render.report.commands import repeat_command
from tune.storage import files

if TYPE_CHECKING:
    from tune.render.report.figures import SavedFigure


def write_report(sweep: SweepResults, *, unless_current: bool = False) -> Path:
    """Write the report and return its path.

    Drawing takes seconds, which a sweep with nothing new should not spend.
    """
    folder = sweep.folder
    path = folder.path / "report.html"
    if unless_current and current_report(sweep):
        return path
    from tune.render.report.figures import saved_figures

    drawn = saved_figures(sweep)
    page = make_report(sweep, drawn)
    with files.writing(folder.path):
        (folder.path / "figures").mkdir(exist_ok=True)
    for figure in drawn:
        folder.write(f"figures/{figure.name}.png", figure.png)
        folder.write(f"figures/{figure.name}.pdf", figure.pdf)
    folder.write(path.name, page)
    return path


def current_report(sweep: SweepResults) -> bytes | None:
    """Return the stored page, if it was made from these results."""
    page = _stored(sweep, "report.html")
    return page if page.endswith(_stamp(sweep)) else None


def make_report(sweep: SweepResults, drawn: "list[SavedFigure]") -> bytes:
    from tune.render.report.page import render

    page = render(sweep, drawn, _stored(sweep, "sweep.yaml").decode(errors="replace"))
    return page.encode(errors="backslashreplace") + b"\n" + _stamp(sweep)


def _stamp(sweep: SweepResults) -> bytes:
    """Return a hash of what the page is made from.

    The page's commands name the store, so a store that has moved needs a new page.
    """
    sources = f"{seqml.__version__}\n{to_csv(sweep.trials)}{sweep.manifest.data or ''}".encode()
    sources += _stored(sweep, "sweep.yaml") + repeat_command(sweep, ()).encode()
    return f"<!-- {hashlib.sha256(sources).hexdigest()} -->\n".encode()


def _stored(sweep: SweepResults, name: str) -> bytes:
    return files.read_bytes(sweep.folder.path / name) or b""

"""Writes a sweep's report and figures into its folder."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

import seqml
from tune import files
from tune.tables import Tables, to_csv

if TYPE_CHECKING:
    from tune.report.figures import Picture


def write_report(tables: Tables, *, unless_current: bool = False) -> Path:
    """The page's path. Drawing takes seconds, which a sweep with nothing new should not spend."""
    folder = tables._folder
    path = folder.path / "report.html"
    if unless_current and current_report(tables):
        return path
    from tune.report.figures import pictures

    drawn = pictures(tables)
    page = make_report(tables, drawn)
    with files.writing(folder.path):
        (folder.path / "figures").mkdir(exist_ok=True)
    for picture in drawn:
        folder.write(f"figures/{picture.name}.png", picture.png)
        folder.write(f"figures/{picture.name}.pdf", picture.pdf)
    folder.write(path.name, page)
    return path


def current_report(tables: Tables) -> bytes | None:
    """The stored page, if it was made from these results."""
    page = _stored(tables, "report.html")
    return page if page.endswith(_stamp(tables)) else None


def make_report(tables: Tables, drawn: "list[Picture]") -> bytes:
    from tune.report.page import render

    page = render(tables, drawn, _stored(tables, "sweep.yaml").decode(errors="replace"))
    return page.encode(errors="backslashreplace") + b"\n" + _stamp(tables)


def _stamp(tables: Tables) -> bytes:
    sources = f"{seqml.__version__}\n{to_csv(tables.trials)}".encode() + _stored(tables, "sweep.yaml")
    return f"<!-- {hashlib.sha256(sources).hexdigest()} -->\n".encode()


def _stored(tables: Tables, name: str) -> bytes:
    return files.read_bytes(tables._folder.path / name) or b""

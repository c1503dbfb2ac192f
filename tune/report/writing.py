"""Writes a sweep's report and figures into its folder."""

import hashlib
from pathlib import Path

import seqml
from tune import files
from tune.tables import Tables, to_csv


def write_report(tables: Tables, *, unless_current: bool = False) -> Path:
    """The page's path. Drawing takes seconds, which a sweep with nothing new should not spend."""
    folder = tables._store.sweep(tables._manifest["name"])
    path = folder.path / "report.html"
    sweep_file = files.read_bytes(folder.path / "sweep.yaml") or b""
    sources = hashlib.sha256(f"{seqml.__version__}\n{to_csv(tables.trials)}".encode() + sweep_file)
    stamp = f"<!-- {sources.hexdigest()} -->\n".encode()
    if unless_current and (files.read_bytes(path) or b"").endswith(stamp):
        return path
    from tune.report.figures import pictures
    from tune.report.page import render

    drawn = pictures(tables)
    page = render(tables, drawn, sweep_file.decode(errors="replace"))
    with files.writing(folder.path):
        (folder.path / "figures").mkdir(exist_ok=True)
    for picture in drawn:
        folder.write(f"figures/{picture.name}.png", picture.png)
        folder.write(f"figures/{picture.name}.pdf", picture.pdf)
    folder.write(path.name, page.encode(errors="backslashreplace") + b"\n" + stamp)
    return path

"""Tables, figures and reports, as the render cache's processes make them. None is written to the store."""

from typing import TYPE_CHECKING

from tune.render.templates import fill
from tune.storage.store import Store

if TYPE_CHECKING:
    from tune.analysis.sweep_results import SweepResults

MOST_ROWS = 100


def table(out: str, name: str, view: str, form: str, width: int, metrics: str | None = None) -> bytes:
    from tune.render import exports

    return exports.export(_read(out, name).choosing(metrics), view, form, width)


def report(out: str, name: str) -> bytes:
    from tune.render.report.figures import pictures
    from tune.render.report.writing import current_report, make_report

    sweep = _read(out, name)
    return current_report(sweep) or make_report(sweep, pictures(sweep, pdf=False))


def live_tables(out: str, name: str) -> bytes:
    from tune.render import exports

    tables = [table.first(MOST_ROWS) for table in exports.tables_of(_read(out, name), "summary")]
    return fill("service/pages/tables.html", tables=tables).encode(errors="backslashreplace")


def live_figures(out: str, name: str) -> bytes:
    from tune.render.report.figures import pictures

    drawn = pictures(_read(out, name), pdf=False)
    return fill("service/pages/figures.html", pictures=drawn).encode(errors="backslashreplace")


def _read(out: str, name: str) -> "SweepResults":
    from tune.analysis.sweep_results import read_results

    return read_results(Store(out), name)

"""Tables, figures and reports, as the workshop's processes make them. None is written to the store."""

from typing import TYPE_CHECKING

from tune.store import Store
from tune.templates import fill

if TYPE_CHECKING:
    from tune.tables import Tables

MOST_ROWS = 100


def table(out: str, name: str, view: str, form: str, width: int) -> bytes:
    from tune import views

    return views.export(_tables(out, name), view, form, width)


def report(out: str, name: str) -> bytes:
    from tune.report.figures import pictures
    from tune.report.writing import current_report, make_report

    tables = _tables(out, name)
    return current_report(tables) or make_report(tables, pictures(tables, pdf=False))


def live_tables(out: str, name: str) -> bytes:
    from tune import views

    sheets = [sheet.first(MOST_ROWS) for sheet in views.sheets_of(_tables(out, name), "summary")]
    return fill("service/pages/tables.html", sheets=sheets).encode(errors="backslashreplace")


def live_figures(out: str, name: str) -> bytes:
    from tune.report.figures import pictures

    drawn = pictures(_tables(out, name), pdf=False)
    return fill("service/pages/figures.html", pictures=drawn).encode(errors="backslashreplace")


def _tables(out: str, name: str) -> "Tables":
    from tune.tables import read_tables

    return read_tables(Store(out), name)

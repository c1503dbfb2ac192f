"""Tables, figures and reports, as the render cache's processes make them. None is written to the store."""

from typing import TYPE_CHECKING

from tune.render.templates import fill
from tune.service import listing
from tune.storage.store import Store

if TYPE_CHECKING:
    from tune.analysis.sweep_results import SweepResults

MOST_ROWS, MOST_SEARCHES = 100, 12


def table(
    out: str,
    names: str | tuple[str, ...],
    view: str,
    form: str,
    width: int,
    metrics: str | None = None,
    rows: str | None = None,
    columns: str | None = None,
    decimals: int | None = None,
) -> bytes:
    from tune.analysis.sweep_results import read_tables
    from tune.render import exports

    sweep = read_tables(Store(out), names).with_metrics(metrics)
    return exports.export(sweep, view, form, width, rows, columns, decimals)


def report(out: str, name: str) -> bytes:
    from tune.render.report.figures import saved_figures
    from tune.render.report.writing import current_report, make_report

    sweep = _read(out, name)
    return current_report(sweep) or make_report(sweep, saved_figures(sweep, pdf=False))


def live_tables(out: str, name: str) -> bytes:
    from tune.render import exports
    from tune.render.report.findings import cautions, findings

    sweep = _read(out, name)
    tables = [*exports.tables_of(sweep, "summary"), *exports.tables_of(sweep, "points")[:MOST_SEARCHES]]
    return _part(
        "tables",
        sweep,
        name=name,
        findings=list(findings(sweep)),
        cautions=list(cautions(sweep)),
        metrics=sweep.metrics,
        tables=[table.first(MOST_ROWS) for table in tables if table.rows],
        cut=any(len(table.rows) > MOST_ROWS for table in tables),
    )


def live_figures(out: str, name: str) -> bytes:
    from tune.render.report.figures import saved_figures

    sweep = _read(out, name)
    return _part("figures", sweep, figures=saved_figures(sweep, pdf=False))


def rows(out: str, name: str, kind: str) -> bytes:
    return listing.encode(_read(out, name), kind)


def _part(template: str, sweep: "SweepResults", /, **values: object) -> bytes:
    html = fill(f"service/pages/{template}.html", finished=listing.finished(sweep), **values)
    return html.encode(errors="backslashreplace")


def _read(out: str, name: str) -> "SweepResults":
    from tune.analysis.sweep_results import read_results

    return read_results(Store(out), name)

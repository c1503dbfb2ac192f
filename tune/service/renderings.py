"""Tables, figures and reports, as the render cache's processes make them. None is written to the store."""

import io
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from seqml.errors import InputError
from tune.records.metrics import Metric
from tune.render.table import Table
from tune.render.templates import fill
from tune.service import listing
from tune.storage.store import Store

if TYPE_CHECKING:
    from tune.analysis.sweep_results import SweepResults

MOST_SEARCHES = 12


class TableOptions(NamedTuple):
    """Those of `seqml table`."""

    view: str = "summary"
    metrics: str | None = None
    rows: str | None = None
    columns: str | None = None
    decimals: int | None = None


@dataclass
class Shown:
    """What a page shows of a table's options: what it can offer, and the outcome of those that are chosen."""

    finished: int
    keys: list[str]
    metrics: list[Metric]
    fault: str = ""
    text: str = ""
    tables: list[Table] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)


def table(out: str, names: str | tuple[str, ...], options: TableOptions, form: str, width: int) -> bytes:
    return _export(_read(out, names), options, form, width)


def report(out: str, name: str) -> bytes:
    from tune.render.report.figures import saved_figures
    from tune.render.report.writing import current_report, make_report

    sweep = _read(out, name)
    return current_report(sweep) or make_report(sweep, saved_figures(sweep, pdf=False))


def figure(out: str, name: str, figure_name: str, form: str) -> bytes:
    from tune.render.report.figures import draw

    draw(_read(out, name), figure_name).savefig(file := io.BytesIO(), format=form)
    return file.getvalue()


def live_tables(out: str, name: str, options: TableOptions) -> Shown:
    from tune.render import exports
    from tune.render.report.findings import cautions, findings

    shown = _offer(sweep := _read(out, name))
    shown.findings, shown.cautions = list(findings(sweep)), list(cautions(sweep))
    try:
        sweep = sweep.with_metrics(options.metrics)
        if scores := exports.asked_for(sweep, "summary", options.rows, options.columns, options.decimals):
            shown.tables = [scores.table()]
        else:
            searches = exports.tables_of(sweep, "points")[:MOST_SEARCHES]
            shown.tables = [
                table for table in (*exports.tables_of(sweep, "summary"), *searches) if table.rows
            ]
    except InputError as error:
        shown.fault = str(error)
    return shown


def live_export(out: str, name: str, options: TableOptions, form: str) -> Shown:
    shown = _offer(sweep := _read(out, name))
    try:
        shown.text = _export(sweep, options, form).decode()
    except InputError as error:
        shown.fault = str(error)
    return shown


def live_figures(out: str, name: str) -> bytes:
    from tune.render.report.figures import saved_figures

    sweep = _read(out, name)
    values = {"name": name, "finished": listing.finished(sweep), "figures": saved_figures(sweep, pdf=False)}
    return fill("service/pages/figures.html", **values).encode(errors="backslashreplace")


def rows(out: str, name: str, kind: str) -> bytes:
    return listing.encode(_read(out, name), kind)


def versions(out: str, name: str) -> list[dict[str, Any]]:
    from tune.analysis.changes import version_table
    from tune.analysis.frames import to_rows

    return to_rows(version_table(Store(out), [name]))


def _offer(sweep: "SweepResults") -> Shown:
    variant = ["variant"] if any(cell.variant for cell in sweep.manifest.cells) else []
    return Shown(listing.finished(sweep), [*variant, *sweep.manifest.varied], sweep.metrics)


def _export(sweep: "SweepResults", options: TableOptions, form: str, width: int = 120) -> bytes:
    from tune.render.exports import asked_for, export

    view, metrics, rows, columns, decimals = options
    sweep = sweep.with_metrics(metrics)
    return export(sweep, view, form, asked_for(sweep, view, rows, columns, decimals), width)


def _read(out: str, names: str | tuple[str, ...]) -> "SweepResults":
    from tune.analysis.sweep_results import read_tables

    return read_tables(Store(out), names)

"""The tables that `seqml table` offers, in each of its formats."""

import io
import json
from typing import Any

import pandas as pd
from rich.console import Console

from seqml.errors import InputError
from tune.analysis import baseline
from tune.analysis.decay import POOLED
from tune.analysis.frames import to_rows
from tune.analysis.sweep_results import SweepResults, average_columns
from tune.records.wording import printable
from tune.render import comparisons
from tune.render.latex import to_latex, to_tabular
from tune.render.markdown import to_markdown
from tune.render.points import point_tables
from tune.render.report.commands import table_command
from tune.render.summary import ScoreTable, paper_table, summary_tables
from tune.render.table import Table, from_columns
from tune.render.terminal import print_tables

LACKING = {
    "points": "has no search, and so no points",
    "primary": "names no comparison under `primary`",
    "effects": "has no two complete cells that differ in one key alone",
    "orders": "has no complete cells that differ in their order of domains alone",
    "decay": "has no finished trial of protocol tasks with shared labels and `score_every: 1`",
}


def frame(sweep: SweepResults, view: str) -> pd.DataFrame:
    table = getattr(sweep, view)
    if not sweep.histories if view == "points" else table.empty:
        among = ", with those metrics" if sweep.chosen and view in ("effects", "orders") else ""
        raise InputError(f"{sweep.subject} {LACKING[view]}{among}.")
    return _with_chosen(sweep, view, table) if sweep.chosen else table


def _with_chosen(sweep: SweepResults, view: str, table: pd.DataFrame) -> pd.DataFrame:
    """Narrow a table to the chosen metrics.

    The effects and the orders have only the chosen metrics' rows as it is.
    """
    others = {metric.name: metric for metric in sweep.metrics if metric not in sweep.chosen}
    if view == "decay" and "tau" in others:
        raise InputError("The decay fits are of tau alone. Add it to the metrics, or choose none.")
    if view == "points":
        tried = [point for history in sweep.searches.values() for point in history.points]
        names = [metric.validation for metric in sweep.chosen]
        return table.assign(**{name: [point.mean(name) for point in tried] for name in names})
    if view != "summary":
        return table
    theirs = [
        *average_columns(name for metric in others.values() for name in (metric.name, metric.validation)),
        *baseline.columns(others),
        *baseline.later_columns(others),
        *(f"published_{name}{part}" for name in others if name in ("acc", "bwt") for part in ("", "_std")),
        *(POOLED if "tau" in others else ()),
    ]
    return table.drop(columns=theirs, errors="ignore")


def tables_of(sweep: SweepResults, view: str, *, narrow: bool = False) -> list[Table]:
    match view:
        case "points":
            return list(point_tables(sweep))
        case "primary":
            return list(comparisons.primary(sweep))
        case "effects":
            return list(comparisons.effects(sweep))
        case "orders":
            return list(comparisons.orders(sweep))
        case "decay":
            return list(comparisons.decay(sweep, sweep.decay.to_dict("records")))
        case "versions":
            return [_versions(sweep)]
    tests = *comparisons.primary(sweep), *comparisons.differences(sweep)
    return [*summary_tables(sweep, narrow=narrow), *tests, *comparisons.published(sweep)]


def _versions(sweep: SweepResults) -> Table:
    rows = to_rows(sweep.versions)
    columns = [
        (name, side, ["" if row[name] is None else printable(str(row[name])) for row in rows])
        for name, side in zip(sweep.versions, "llrrl", strict=True)
    ]
    return from_columns("Versions", columns, ["The oldest first. The changes are from the version above."])


def export(
    sweep: SweepResults, view: str, form: str, scores: ScoreTable | None = None, width: int = 120
) -> bytes:
    """Export a view, or else the paper's table `scores`. The form "text" is a terminal's of this `width`."""
    table = scores.frame() if scores else frame(sweep, view)
    match form:
        case "text":
            console = Console(file=(file := io.StringIO()), width=width, force_terminal=False)
            print_tables([scores.table()] if scores else tables_of(sweep, view, narrow=True), console)
            text = file.getvalue()
        case "md":
            text = to_markdown([scores.table()] if scores else tables_of(sweep, view))
        case "latex":
            text = to_tabular(scores.table()) if scores else to_latex(tables_of(sweep, view))
        case "optuna":
            from tune.search.optuna_export import to_sqlite

            return to_sqlite(sweep.searches)
        case "parquet":
            return bytes(table.to_parquet(index=False))
        case "json":
            text = json.dumps(to_rows(table))  # pandas' own JSON would round
        case _:
            text = to_csv(table)
    return text.encode(errors="backslashreplace")


def asked_for(
    sweep: SweepResults, view: str, rows: str | None, columns: str | None, decimals: int | None
) -> ScoreTable | None:
    """Return the paper's table, if any of its options is given."""
    if not (rows or columns) and decimals is None:
        return None
    if view != "summary":
        raise InputError(f"Rows, columns and decimals are those of the summary, and not of the {view}.")
    return paper_table(sweep, rows, columns, decimals)


def write_csv_files(sweep: SweepResults) -> None:
    views = ["trials", "summary", "points"] if sweep.histories else ["trials", "summary"]
    for view in views:
        sweep.folder.write(f"{view}.csv", to_csv(getattr(sweep, view)).encode())


def to_csv(frame: pd.DataFrame) -> str:
    """Format a table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def guard(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    guarded = frame.apply(
        lambda column: column if pd.api.types.is_numeric_dtype(column) else column.map(guard)
    )
    text: str = guarded.to_csv(index=False, header=[*map(guard, frame)], lineterminator="\n")
    return text


def show(sweep: SweepResults, view: str, console: Console, metrics: str | None = None) -> None:
    """Print a view, with the command that gives any rows that it leaves out."""
    options = [] if view == "summary" else [f"--{view}"]
    options += [f"--metrics={metrics}"] if metrics else []
    print_tables(tables_of(sweep, view, narrow=True), console, table_command(sweep, *options))

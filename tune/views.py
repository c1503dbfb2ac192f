"""The tables that `seqml table` offers: the summary, points, effects, orders and decay."""

import io
import json

import pandas as pd
from rich.console import Console

from seqml.errors import InputError
from tune.analysis import sheets
from tune.display import point_blocks, print_blocks, print_sheets, print_tables
from tune.layout import plain_sheet, summary_sheets
from tune.markup import to_latex, to_markdown
from tune.sheet import Sheet
from tune.tables import Tables, to_csv

LACKING = {
    "points": "has no search, and so no points",
    "effects": "has no two complete cells that differ in one key alone",
    "orders": "has no complete cells that differ in their order of domains alone",
    "decay": "has no finished trial of protocol tasks",
}


def frame(tables: Tables, view: str) -> pd.DataFrame:
    found = getattr(tables, view)
    if not tables._histories if view == "points" else found.empty:
        raise InputError(f"The sweep {tables._folder.path.name!r} {LACKING[view]}.")
    return found


def sheets_of(tables: Tables, view: str) -> list[Sheet]:
    match view:
        case "points":
            return [plain_sheet(block) for block in point_blocks(tables)]
        case "effects":
            return list(sheets.effects(tables))
        case "orders":
            return list(sheets.orders(tables))
        case "decay":
            return list(sheets.decay(tables, tables.decay.to_dict("records")))
    return [*summary_sheets(tables), *sheets.differences(tables), *sheets.published(tables)]


def export(tables: Tables, view: str, form: str, width: int = 120) -> bytes:
    """`width` is that of the form "text", which is what a terminal would show."""
    found = frame(tables, view)
    match form:
        case "text":
            show(tables, view, Console(file=(file := io.StringIO()), width=width, force_terminal=False))
            text = file.getvalue()
        case "md":
            text = to_markdown(sheets_of(tables, view))
        case "latex":
            text = to_latex(sheets_of(tables, view))
        case "optuna":
            from tune.search.export import to_sqlite

            return to_sqlite(tables._histories)
        case _:
            return export_frame(found, form)
    return text.encode(errors="backslashreplace")


def export_frame(found: pd.DataFrame, form: str) -> bytes:
    if form == "parquet":
        return bytes(found.to_parquet(index=False))
    if form == "json":  # pandas' own would round
        text = json.dumps(found.astype(object).where(found.notna(), None).to_dict("records"))
    else:
        text = to_csv(found)
    return text.encode(errors="backslashreplace")


def show(tables: Tables, view: str, console: Console) -> None:
    if view == "summary":
        print_tables(tables, console)
    elif view == "points":
        print_blocks(point_blocks(tables), console)
    else:
        print_sheets(sheets_of(tables, view), console)

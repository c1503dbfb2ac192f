"""`seqml table`."""

from enum import StrEnum
from typing import Annotated

import typer

from tune.cli.options import DEFAULT_OUT, Out


class Format(StrEnum):
    md = "md"
    csv = "csv"
    latex = "latex"
    parquet = "parquet"


def table(
    name: Annotated[str, typer.Argument(help="A stored sweep.")],
    form: Annotated[
        Format | None,
        typer.Option("--format", help="Export it. Parquet goes to the sweep's folder; its path is printed."),
    ] = None,
    out: Out = DEFAULT_OUT,
) -> None:
    """Show or export a sweep's summary, finished or not."""
    from rich.console import Console

    from tune.display import print_tables
    from tune.markup import to_latex, to_markdown
    from tune.store import Store
    from tune.tables import read_tables, to_csv

    store = Store(out)
    tables = read_tables(store, name)
    match form:
        case None:
            print_tables(tables, Console())
        case Format.md:
            print(to_markdown(tables), end="")
        case Format.latex:
            print(to_latex(tables), end="")
        case Format.csv:
            print(to_csv(tables.summary), end="")
        case Format.parquet:
            folder = store.sweep(name)
            folder.write("summary.parquet", tables.summary.to_parquet(index=False))
            print(folder.path / "summary.parquet")

"""`seqml table`."""

from enum import StrEnum
from typing import Annotated

import typer

from seqml.errors import InputError
from tune.cli.options import DEFAULT_OUT, Out


class Format(StrEnum):
    md = "md"
    csv = "csv"
    latex = "latex"
    parquet = "parquet"
    optuna = "optuna"


def table(
    name: Annotated[str, typer.Argument(help="A stored sweep.")],
    form: Annotated[
        Format | None,
        typer.Option(
            "--format", help="Export it. Parquet and optuna go to the sweep's folder; the path is printed."
        ),
    ] = None,
    points: Annotated[
        bool, typer.Option("--points", help="Every point of its searches, in place of the summary.")
    ] = False,
    effects: Annotated[bool, typer.Option("--effects", help="What each swept key does.")] = False,
    orders: Annotated[bool, typer.Option("--orders", help="The spread across domain orders.")] = False,
    decay: Annotated[bool, typer.Option("--decay", help="The decay fits, with bootstrap intervals.")] = False,
    out: Out = DEFAULT_OUT,
) -> None:
    """Show or export a sweep's summary, finished or not."""
    from rich.console import Console

    from tune import views
    from tune.markup import to_latex, to_markdown
    from tune.store import Store
    from tune.tables import read_tables, to_csv

    flags = {"points": points or form is Format.optuna, "effects": effects, "orders": orders, "decay": decay}
    view, *others = [name for name, given in flags.items() if given] or ["summary"]
    if others:
        raise InputError(f"Choose one table: the {view}, or the {others[0]}.")
    store = Store(out)
    tables = read_tables(store, name)
    frame = views.frame(tables, view)

    def save(file: str, content: bytes) -> None:
        folder = store.sweep(name)
        folder.write(file, content)
        print(folder.path / file)

    match form:
        case None:
            views.show(tables, view, Console())
        case Format.md:
            print(to_markdown(views.sheets_of(tables, view)), end="")
        case Format.latex:
            print(to_latex(views.sheets_of(tables, view)), end="")
        case Format.csv:
            print(to_csv(frame), end="")
        case Format.parquet:
            save(f"{view}.parquet", frame.to_parquet(index=False))
        case Format.optuna:
            from tune.search.export import to_sqlite

            save("optuna.db", to_sqlite(tables._histories))

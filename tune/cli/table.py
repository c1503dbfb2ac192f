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
    out: Out = DEFAULT_OUT,
) -> None:
    """Show or export a sweep's summary, finished or not."""
    from rich.console import Console

    from tune.display import blocks, point_blocks, print_blocks
    from tune.markup import to_latex, to_markdown
    from tune.store import Store
    from tune.tables import read_tables, to_csv

    store = Store(out)
    tables = read_tables(store, name)
    if (points or form is Format.optuna) and not tables._histories:
        raise InputError(f"The sweep {name!r} has no search, and so no points.")
    frame, shown = (tables.points, point_blocks(tables)) if points else (tables.summary, blocks(tables))

    def save(file: str, content: bytes) -> None:
        folder = store.sweep(name)
        folder.write(file, content)
        print(folder.path / file)

    match form:
        case None:
            print_blocks(shown, Console())
        case Format.md:
            print(to_markdown(shown), end="")
        case Format.latex:
            print(to_latex(shown), end="")
        case Format.csv:
            print(to_csv(frame), end="")
        case Format.parquet:
            save("points.parquet" if points else "summary.parquet", frame.to_parquet(index=False))
        case Format.optuna:
            from tune.search.export import to_sqlite

            save("optuna.db", to_sqlite(tables._histories))

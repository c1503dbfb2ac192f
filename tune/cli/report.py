"""`seqml report`."""

from pathlib import Path
from typing import Annotated

import typer

from tune.cli.options import DEFAULT_OUT, Out, Server
from tune.cli.remote import chosen_client, save


def report(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="A stored sweep.")],
    out: Out = DEFAULT_OUT,
    server: Server = None,
) -> None:
    """Write a sweep's HTML report and figures, finished or not, and print the report's path."""
    if client := chosen_client(context, server):
        save(Path(f"{name}-report.html"), client.report(name).encode())
        return
    from tune.report.writing import write_report
    from tune.store import Store
    from tune.tables import read_tables

    print(write_report(read_tables(Store(out), name)))

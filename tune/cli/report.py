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
    from tune.analysis.sweep_results import read_results
    from tune.render.report.writing import write_report
    from tune.storage.store import Store

    print(write_report(read_results(Store(out), name)))

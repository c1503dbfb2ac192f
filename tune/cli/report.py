"""`seqml report`."""

from typing import Annotated

import typer

from tune.cli.options import DEFAULT_OUT, Out


def report(name: Annotated[str, typer.Argument(help="A stored sweep.")], out: Out = DEFAULT_OUT) -> None:
    """Write a sweep's HTML report and figures, finished or not, and print the report's path."""
    from tune.report.writing import write_report
    from tune.store import Store
    from tune.tables import read_tables

    print(write_report(read_tables(Store(out), name)))

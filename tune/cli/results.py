"""The commands that read a sweep, from the store or a server: `seqml table`, `report` and `status`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from seqml.errors import InputError
from tune.cli.options import DEFAULT_OUT, Out, Server
from tune.cli.remote import chosen_client, save
from tune.records.manifest import MAX_NAME_BYTES
from tune.records.wording import printable


class Format(StrEnum):
    md = "md"
    csv = "csv"
    latex = "latex"
    parquet = "parquet"
    optuna = "optuna"


def table(
    context: typer.Context,
    names: Annotated[
        list[str],
        typer.Argument(metavar="NAME...", help="One stored sweep or several. NAME@N is an earlier version."),
    ],
    form: Annotated[
        Format | None,
        typer.Option("--format", help="Export it. Parquet and optuna go to a file, whose path is printed."),
    ] = None,
    points: Annotated[
        bool, typer.Option("--points", help="Every point of its searches, in place of the summary.")
    ] = False,
    primary: Annotated[
        bool, typer.Option("--primary", help="The comparisons named under `primary`.")
    ] = False,
    effects: Annotated[bool, typer.Option("--effects", help="What each swept key does.")] = False,
    orders: Annotated[bool, typer.Option("--orders", help="The spread across domain orders.")] = False,
    decay: Annotated[bool, typer.Option("--decay", help="The decay fits, with bootstrap intervals.")] = False,
    versions: Annotated[
        bool, typer.Option("--versions", help="Its earlier versions, and what changed in each.")
    ] = False,
    metrics: Annotated[
        str | None,
        typer.Option(metavar="NAMES", help="Which metrics, such as forgetting,worst_acc,acc.cub, or all."),
    ] = None,
    rows: Annotated[
        str | None, typer.Option(metavar="KEYS", help="One table for a paper, with these keys in its rows.")
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="KEY", help="One table for a paper, with a column for each value.")
    ] = None,
    decimals: Annotated[int | None, typer.Option(metavar="N", help="The decimals of that table.")] = None,
    out: Out = DEFAULT_OUT,
    server: Server = None,
) -> None:
    """Show or export the summary of a sweep, finished or not, or of several in one table."""
    from rich.console import Console

    flags = {"points": points or form is Format.optuna, "effects": effects, "orders": orders, "decay": decay}
    flags |= {"primary": primary, "versions": versions}
    view, *others = [name for name, given in flags.items() if given] or ["summary"]
    if others:
        raise InputError(f"Choose one table: the {view}, or the {others[0]}.")
    file = {"parquet": f"{view}.parquet", "optuna": "optuna.db"}.get(form or "")
    name = names if names[1:] else names[0]
    stem = "+".join(names)
    path = Path(f"{stem if len(os.fsencode(stem)) <= MAX_NAME_BYTES else names[0] + '+more'}-{file}")
    if client := chosen_client(context, server):
        content = client.export(
            name,
            view,
            form or "text",
            Console().width,
            metrics=metrics,
            rows=rows,
            columns=columns,
            decimals=decimals,
        )
    else:
        from tune.analysis.sweep_results import read_tables
        from tune.render import exports
        from tune.render.terminal import print_tables
        from tune.storage.store import Store

        sweep = read_tables(Store(out), name).with_metrics(metrics)
        scores = exports.asked_for(sweep, view, rows, columns, decimals)
        if not form:
            if scores:
                print_tables([scores.table()], Console())
            else:
                exports.frame(sweep, view)  # refuses a table that the sweep lacks
                exports.show(sweep, view, Console(), metrics)
            return
        content = exports.export(sweep, view, form, scores)
        path = path if names[1:] else sweep.folder.path / str(file)
    if file:
        save(path, content)
    else:
        print(content.decode(), end="")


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


def status(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="A sweep. Without one, all are listed.")] = None,
    out: Out = DEFAULT_OUT,
    server: Server = None,
) -> None:
    """Say how far a sweep is, which trials are running, and how long the rest will take."""
    from tune.monitoring.status_reader import StatusReader, read_statuses
    from tune.render.status import describe, listing
    from tune.storage.store import Store

    client, store = chosen_client(context, server), Store(out)
    if name is not None:
        lines = describe(client.status(name) if client else StatusReader(store, name).status())
    else:
        lines = listing(
            client.statuses()
            if client
            else read_statuses(store.names(), lambda n: StatusReader(store, n).status())
        )
    for line in lines:
        print(printable(line))

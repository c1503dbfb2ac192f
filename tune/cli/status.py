"""`seqml status`."""

from typing import Annotated

import typer

from tune.cli.options import DEFAULT_OUT, Out, Server
from tune.cli.remote import chosen_client
from tune.records.wording import printable


def status(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="A sweep. Without one, all are listed.")] = None,
    out: Out = DEFAULT_OUT,
    server: Server = None,
) -> None:
    """Say how far a sweep is, which trials are running, and how long the rest will take."""
    from tune.monitoring.status_reader import StatusReader, each_status
    from tune.render.status import describe, listing
    from tune.storage.store import Store

    client, store = chosen_client(context, server), Store(out)
    if name is not None:
        lines = describe(client.status(name) if client else StatusReader(store, name).status())
    else:
        lines = listing(
            client.statuses()
            if client
            else each_status(store.names(), lambda n: StatusReader(store, n).status())
        )
    for line in lines:
        print(printable(line))

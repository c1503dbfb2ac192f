"""`seqml status`."""

from typing import Annotated

import typer

from tune.cli.options import DEFAULT_OUT, Out
from tune.text import printable


def status(name: Annotated[str, typer.Argument(help="A stored sweep.")], out: Out = DEFAULT_OUT) -> None:
    """Say how far a sweep is, which trials are running, and how long the rest will take."""
    from tune.status import describe
    from tune.store import Store

    for line in describe(Store(out), name):
        print(printable(line))

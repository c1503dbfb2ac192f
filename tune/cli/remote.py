"""`seqml submit`, `logs` and `stop`, and what other commands need to ask a server."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import tune
from seqml.errors import InputError
from tune.cli.options import NewName, Overrides, Server, Source, Stale
from tune.cli.signals import interruptible
from tune.records.wording import count, printable

if TYPE_CHECKING:
    from tune.service.client import Client

Name = Annotated[str, typer.Argument(help="A submitted sweep.")]

GOES_ON = "Interrupted. The sweep goes on: `seqml stop` stops it."


def submit(
    source: Source,
    overrides: Overrides = None,
    name: NewName = None,
    stale: Stale = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Follow its log, and print its table at the end.")
    ] = False,
    server: Server = None,
) -> None:
    """Hand a sweep to the service. Submit it again to resume or extend it."""
    client = tune.connect(server)
    with interruptible("Interrupted. `seqml status` shows whether the service has the sweep."):
        receipt = client.submit(source, overrides=overrides or (), name=name, stale=stale)
    news = "submitted" if receipt.started else f"already {receipt.state}"
    said = f"{receipt.name}: {news}, {count(receipt.total, 'trial')}. {client.page(receipt.name)}"
    print(printable(said), file=sys.stderr if wait else sys.stdout, flush=True)
    if not wait:
        return
    from rich.console import Console

    with interruptible(GOES_ON):
        for text in client.follow(receipt.name, receipt.log_offset):
            print(text, end="", file=sys.stderr, flush=True)
        status = client.status(receipt.name)
        if status.error is None:
            print(client.export(status.name, "summary", "text", Console().width).decode(), end="")
    raise typer.Exit(0 if status.state == "finished" and not status.counts.diverged else 1)


def logs(
    name: Name,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the sweep ends.")] = False,
    server: Server = None,
) -> None:
    """Print what a submitted sweep has said, in all its runs."""
    client = tune.connect(server)
    with interruptible(GOES_ON):
        for text in client.follow(name) if follow else [client.logs(name)]:
            print(text, end="", flush=True)


def stop(name: Name, server: Server = None) -> None:
    """Stop a submitted sweep. Its finished trials and checkpoints are kept."""
    client = tune.connect(server)
    with interruptible("Interrupted."):
        print(printable(f"{name}: {client.stop(name).state}"))


def chosen_client(context: typer.Context, server: str | None) -> "Client | None":
    """None means the store. A typed --out wins over SEQML_SERVER."""

    def typed(option: str) -> bool:
        return getattr(context.get_parameter_source(option), "name", None) == "COMMANDLINE"

    if typed("out") and typed("server"):
        raise InputError("Give --server or --out, not both.")
    return tune.connect(server) if server and not typed("out") else None


def save(path: Path, content: bytes) -> None:
    from tune.storage import files

    path = path.absolute()
    with files.writing(path.parent):
        files.write(path, content)
    print(path)

"""`seqml submit`, `logs` and `stop`, and what other commands need to ask a server."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import tune
from seqml.errors import InputError
from tune.cli.options import DEFAULT_OUT, NewName, Out, Overrides, Server, Source, Stale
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
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="SWEEP|TRIAL", help="A sweep's name, or a trial's id.")],
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the submitted sweep ends.")
    ] = False,
    out: Out = DEFAULT_OUT,
    server: Server = None,
) -> None:
    """Print what a trial, or each trial of a stored sweep, has printed; or a submitted sweep's log."""
    if client := chosen_client(context, server):
        texts = _served(client, name, follow)
    elif _typed(context, "out"):
        if follow:
            raise InputError("--follow needs a submitted sweep, and so cannot go with --out.")
        texts = _stored(out, name)
    elif follow:
        texts = _served(tune.connect(), name, follow)
    else:
        texts = _served_or_stored(out, name)
    with interruptible(GOES_ON if follow else "Interrupted."):
        printed = False
        for text in texts:
            print(text, end="", flush=True)
            printed |= bool(text)
    if not printed:
        print(printable(f"{name} has printed nothing."), file=sys.stderr)


def _served(client: "Client", name: str, follow: bool) -> Iterator[str]:
    """A sweep wins over a trial whose id begins with its name."""
    from tune.records.manifest import TRIAL_ID

    if not TRIAL_ID.fullmatch(name) or name in (each.name for each in client.statuses()):
        yield from client.follow(name) if follow else [client.logs(name)]
    elif follow:
        raise InputError(f"--follow needs a submitted sweep, and the server has none named {name}.")
    else:
        yield client.trial_logs(name)


def _stored(out: Path, name: str) -> Iterator[str]:
    from tune.monitoring.logs import sweep_log, trial_log
    from tune.records.manifest import TRIAL_ID
    from tune.storage.store import Store

    store = Store(out)
    if TRIAL_ID.fullmatch(name) and name not in store.names():
        yield trial_log(store, name)
    else:
        yield from sweep_log(store, name)


def _served_or_stored(out: Path, name: str) -> Iterator[str]:
    """From this machine's server if that has anything, and else from the store."""
    refusal = None
    try:
        if text := "".join(_served(tune.connect(), name, follow=False)):
            yield text
            return
    except InputError as error:
        refusal = error
    try:
        yield from _stored(out, name)
    except InputError as error:
        if refusal:
            raise InputError(f"{error}\nThe server was asked too: {refusal}") from None


def stop(name: Name, server: Server = None) -> None:
    """Stop a submitted sweep. Its finished trials and checkpoints are kept."""
    client = tune.connect(server)
    with interruptible("Interrupted."):
        print(printable(f"{name}: {client.stop(name).state}"))


def chosen_client(context: typer.Context, server: str | None) -> "Client | None":
    """None means the store. A typed --out wins over SEQML_SERVER."""
    if _typed(context, "out") and _typed(context, "server"):
        raise InputError("Give --server or --out, not both.")
    return tune.connect(server) if server and not _typed(context, "out") else None


def _typed(context: typer.Context, option: str) -> bool:
    return getattr(context.get_parameter_source(option), "name", None) == "COMMANDLINE"


def save(path: Path, content: bytes) -> None:
    from tune.storage import files

    path = path.absolute()
    with files.writing(path.parent):
        files.write(path, content)
    print(path)

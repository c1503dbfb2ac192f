"""`seqml submit`, `logs` and `stop`, and what other commands need to ask a server."""

import shlex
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
    from tune.records.status import Receipt, Status
    from tune.service.client import Client

Name = Annotated[str, typer.Argument(help="A running sweep.")]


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
    with interruptible(
        f"Interrupted. `{_command(client, 'status')}` shows whether the service has the sweep."
    ):
        receipt = client.submit(source, overrides=overrides or (), name=name, stale=stale)
    print(announce(client, receipt, "submitted"), file=sys.stderr if wait else sys.stdout, flush=True)
    if not wait:
        return
    from rich.console import Console

    with interruptible(_interrupt_message(client, receipt.name)):
        for text in client.follow(receipt.name, receipt.log_offset):
            print(text, end="", file=sys.stderr, flush=True)
        status = client.status(receipt.name)
        if status.error is None:
            print(client.export(status.name, "summary", "text", Console().width).decode(), end="")
    raise typer.Exit(
        0 if status.state == "finished" and not (status.counts.diverged or status.cancelled) else 1
    )


def announce(client: "Client", receipt: "Receipt", action: str) -> str:
    news = action if receipt.started else f"already {receipt.state}"
    return printable(f"{receipt.name}: {news}, {count(receipt.total, 'trial')}. {client.page(receipt.name)}")


def _command(client: "Client", *words: str) -> str:
    return printable(shlex.join(["seqml", *words, "--server", client.url]))


def _interrupt_message(client: "Client", name: str) -> str:
    return f"Interrupted. The sweep goes on: `{_command(client, 'stop', name)}` stops it."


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
    elif on_command_line(context, "out"):
        if follow:
            raise InputError("--follow needs a submitted sweep, and so cannot go with --out.")
        texts = _stored(out, name)
    elif follow:
        texts = _served(client := tune.connect(), name, follow)
    else:
        texts = _served_or_stored(out, name)
    with interruptible(_interrupt_message(client, name) if client and follow else "Interrupted."):
        printed = False
        for text in texts:
            print(text, end="", flush=True)
            printed |= bool(text)
    if not printed:
        print(printable(f"{name} has printed nothing."), file=sys.stderr)


def _served(client: "Client", name: str, follow: bool) -> Iterator[str]:
    """Yield a log from the server. A sweep wins over a trial whose id begins with its name."""
    from tune.records.manifest import TRIAL_ID

    if not TRIAL_ID.fullmatch(name) or name in (status.name for status in client.statuses()):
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
    """Yield the log from the user's own server if that has anything, and else from the store."""
    from tune.service.client import Unreachable

    refusal = None
    try:
        if text := "".join(_served(tune.connect(), name, follow=False)):
            yield text
            return
    except Unreachable:
        yield from _stored(out, name)
        return
    except InputError as error:
        refusal = error
    try:
        yield from _stored(out, name)
    except InputError as error:
        if refusal:
            raise InputError(f"{error}\nThe server was asked too: {refusal}") from None


def stop(
    context: typer.Context,
    name: Name,
    cell: Annotated[
        int | None, typer.Option(metavar="N", help="Cancel only this row of the summary, counted from 0.")
    ] = None,
    out: Out = DEFAULT_OUT,
    server: Server = None,
) -> None:
    """Stop a submitted sweep, or one cell of any sweep. Finished trials and checkpoints are kept."""
    client = chosen_client(context, server)
    with interruptible("Interrupted."):
        if client is None and (on_command_line(context, "out") or (cell is not None and _runs_in(out, name))):
            status = _cancel_stored(out, name, cell)
        else:
            status = (client or tune.connect()).stop(name, cell)
    fate = "is cancelled" if cell in status.cancelled else "has nothing left to run"
    print(printable(f"{name}: {status.state if cell is None else f'cell {cell} {fate}'}"))


def _runs_in(out: Path, name: str) -> bool:
    from tune.monitoring.heartbeat import read_heartbeat
    from tune.storage.store import Store

    return read_heartbeat(Store(out).sweep(name)) is not None


def _cancel_stored(out: Path, name: str, cell: int | None) -> "Status":
    from tune.monitoring.status_reader import StatusReader
    from tune.storage.cancelled import cancel_cell
    from tune.storage.store import Store

    reader = StatusReader(store := Store(out), name)
    if reader.status().state != "running":
        raise InputError(f"The sweep {name!r} is not running, so there is nothing to stop.")
    if cell is None:
        raise InputError(
            "With --out, give the --cell to cancel. To stop the whole sweep, press Ctrl-C where it runs, "
            "or give --server if it was submitted."
        )
    cancel_cell(store.sweep(name), cell)
    return reader.status()


def chosen_client(context: typer.Context, server: str | None) -> "Client | None":
    """Return the server's client, or None for the store. A typed --out wins over SEQML_SERVER."""
    if on_command_line(context, "out") and on_command_line(context, "server"):
        raise InputError("Give --server or --out, not both.")
    return tune.connect(server) if server and not on_command_line(context, "out") else None


def on_command_line(context: typer.Context, option: str) -> bool:
    return getattr(context.get_parameter_source(option), "name", None) == "COMMANDLINE"


def save(path: Path, content: bytes) -> None:
    from tune.storage import files

    path = path.absolute()
    with files.writing(path.parent):
        files.write(path, content)
    print(path)

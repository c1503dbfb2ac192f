"""`seqml rerun`."""

import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

from seqml.errors import InputError
from tune.cli.options import DEFAULT_OUT, Data, Out
from tune.cli.signals import interruptible
from tune.cli.trial_bar import trial_bar
from tune.records.wording import duration, printable


def rerun(
    trial_id: Annotated[str, typer.Argument(help="A stored trial's id, or its first characters.")],
    device: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="cpu, cuda or cuda:N. By default the stored trial's kind."),
    ] = None,
    threads: Annotated[
        int | None, typer.Option(min=1, max=1024, help="CPU threads. By default the stored trial's.")
    ] = None,
    method_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", exists=True, file_okay=False, help="Where to look first for your own method."
        ),
    ] = None,
    out: Out = DEFAULT_OUT,
    data: Data = None,
) -> None:
    """Compute a stored trial again, without Ray, and say whether it is identical. Nothing is stored."""
    with interruptible("Interrupted."):
        from tune.execution.rerun import compare, find, method_copy, recompute, stored_config
        from tune.storage.store import Store

        store = Store(out)
        stored = find(store, trial_id)
        config = stored_config(store, stored, method_dir)
        title = f"Trial {stored.trial_id}"
        was = f"{title} was {stored.status} after {duration(stored.seconds)}. Running it again"
        print(printable(was), file=sys.stderr, flush=True)
        try:
            with trial_bar() as progress:
                result = recompute(config, stored, data, device, threads, progress)
        except InputError:
            raise
        except Exception:
            # The trial's own error, whose traceback is what somebody who reruns a failure is after.
            traceback.print_exc()
            before = f"failed with {stored.error}" if stored.status == "failed" else "did not"
            print(printable(f"{title} fails. The stored one {before}"))
            raise typer.Exit(1) from None
    comparison = compare(stored, result)
    _say(f"{title} is {'different' if comparison.result else 'identical'}", comparison.result)
    if comparison.absent:
        _say("Not in the store, so not compared", comparison.absent)
    if comparison.provenance:
        _say("Its provenance differs", comparison.provenance)
    elif comparison.result:
        _say("Its provenance is the same", [])
    copy = method_copy(store, stored)
    if copy and result.provenance["method_source"] != copy.name:
        print(printable(f"To run the store's copy of the method, add: --method-dir {copy}"))
    raise typer.Exit(1 if comparison.result else 0)


def _say(heading: str, lines: list[str]) -> None:
    print(f"{heading}{':' if lines else '.'}", *(f"  {printable(line)}" for line in lines), sep="\n")

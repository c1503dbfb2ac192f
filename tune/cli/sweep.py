"""`seqml sweep` and `seqml presets`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from tune import presets as shipped
from tune.cli.options import (
    DEFAULT_OUT,
    CheckpointSeconds,
    Data,
    NewName,
    Out,
    Overrides,
    Source,
    Stale,
    WaitForNodes,
)
from tune.cli.signals import interruptible
from tune.records.wording import count, printable

if TYPE_CHECKING:
    from tune.planning.plan import Plan
    from tune.records.jobs import Launch
    from tune.storage.store import Store


def sweep(
    source: Source,
    overrides: Overrides = None,
    name: NewName = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check it and list its cells. Run nothing.")
    ] = False,
    stale: Stale = None,
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT|auto", help="Run the trials on this Ray cluster.")
    ] = None,
    wait_for_nodes: WaitForNodes = False,
    checkpoint_seconds: CheckpointSeconds = 60,
    out: Out = DEFAULT_OUT,
    data: Data = None,
) -> None:
    """Run the trials of a sweep that are not stored yet, and print its table."""
    with interruptible(
        "Interrupted. Finished trials and checkpoints are stored: run the same command to go on."
    ):
        from tune.execution.dry_run import describe
        from tune.planning.plan import make_plan
        from tune.records.jobs import Launch
        from tune.spec.sweep_file import open_sweep
        from tune.storage.store import Store

        launch = Launch(stale, address, wait_for_nodes, checkpoint_seconds)
        plan = make_plan(open_sweep(source, overrides or (), name), data, download=not dry_run)
        if dry_run:
            print(*describe(plan, Store(out), stale), sep="\n")
        elif not _run(plan, Store(out), launch):
            raise typer.Exit(1)


def _run(plan: "Plan", store: "Store", launch: "Launch") -> bool:
    """Whether every trial is done."""
    from rich.console import Console

    from tune.execution.controller import run_sweep
    from tune.render.terminal import print_summary

    results = run_sweep(plan, store, launch)
    print_summary(results, Console())
    folder = store.sweep(plan.file.name).path
    print(f"\nTables: {printable(str(folder))}\nReport: {printable(str(folder / 'report.html'))}", flush=True)
    trials = results.trials.drop_duplicates("trial_id")
    for status, rows in trials[trials["status"].isin(["diverged", "failed"])].groupby("status"):
        first = rows.iloc[0].fillna("")
        record = store.trials / first["trial_id"] / "result.json"
        print(
            f"{count(len(rows), 'trial')} {status}. The first: {printable(first['error'])}", file=sys.stderr
        )
        print(f"  {printable(str(record))}", file=sys.stderr)
    return bool((trials["status"] == "done").all())


def presets(
    name: Annotated[str | None, typer.Argument(help="Print this one, to copy and edit.")] = None,
) -> None:
    """List the sweep files that come with seqml, or print one."""
    if name is not None:
        print(shipped.path(name).read_text("utf-8"), end="")
        return
    width = max(map(len, shipped.names()))
    for preset in shipped.names():
        title = shipped.path(preset).read_text("utf-8").partition("\n")[0].lstrip("# ")
        print(f"{preset:{width}}  {title}")

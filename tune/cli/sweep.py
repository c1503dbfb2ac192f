"""`seqml sweep` and `seqml presets`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from tune import presets as shipped
from tune.cli.options import (
    DEFAULT_OUT,
    Address,
    CheckpointSeconds,
    Data,
    DryRun,
    Estimate,
    NewName,
    Out,
    Overrides,
    Source,
    Stale,
    WaitForNodes,
)
from tune.cli.signals import interruptible, pausable
from tune.records.wording import count, printable

if TYPE_CHECKING:
    from tune.planning.plan import Plan
    from tune.records.jobs import Launch
    from tune.storage.store import Store

INTERRUPTED = "Interrupted. Finished trials and checkpoints are stored: run the same command to go on."


def sweep(
    source: Source,
    overrides: Overrides = None,
    name: NewName = None,
    dry_run: DryRun = False,
    estimate: Estimate = False,
    stale: Stale = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Compute it all again, and use nothing stored.")
    ] = False,
    address: Address = None,
    wait_for_nodes: WaitForNodes = False,
    checkpoint_seconds: CheckpointSeconds = 60,
    out: Out = DEFAULT_OUT,
    data: Data = None,
) -> None:
    """Run the trials of a sweep that are not stored yet, and print its table."""
    interrupted = INTERRUPTED.replace("command", "command without --fresh") if fresh else INTERRUPTED
    with interruptible("Interrupted." if estimate else interrupted):
        from tune.planning.plan import make_plan
        from tune.records.jobs import Launch
        from tune.spec.sweep_file import open_sweep
        from tune.storage.store import Store

        launch = Launch(stale, address, wait_for_nodes, checkpoint_seconds, fresh=fresh)
        plan = make_plan(open_sweep(source, overrides or (), name), data, download=not (dry_run or estimate))
        run_plan(plan, Store(out), launch, dry_run, estimate)


def run_plan(plan: "Plan", store: "Store", launch: "Launch", dry_run: bool, estimate: bool) -> None:
    from tune.execution.dry_run import describe

    if dry_run:
        print(*describe(plan, store, launch), sep="\n")
    if estimate:
        from tune.execution.estimate import print_estimate

        if not print_estimate(plan, store, launch):
            raise typer.Exit(1)
    elif not dry_run and not _run(plan, store, launch):
        raise typer.Exit(1)


@pausable()
def _run(plan: "Plan", store: "Store", launch: "Launch") -> bool:
    """Run the sweep, print its table, and return whether every trial is done."""
    from rich.console import Console

    from tune.execution.controller import run_sweep
    from tune.render.exports import show

    results = run_sweep(plan, store, launch)
    show(results, "summary", Console())
    folder = store.sweep(plan.file.name).path
    print(f"\nTables: {printable(str(folder))}\nReport: {printable(str(folder / 'report.html'))}", flush=True)
    trials = results.trials.drop_duplicates("trial_id")
    for status, rows in trials[trials["status"].isin(["diverged", "failed"])].groupby("status"):
        first = rows.iloc[0].fillna("")
        record = store.trials / first["trial_id"] / "result.json"
        reason = printable(first[results.error_column])
        print(f"{count(len(rows), 'trial')} {status}. The first: {reason}", file=sys.stderr)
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

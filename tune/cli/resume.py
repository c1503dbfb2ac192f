"""`seqml resume`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seqml.errors import InputError
from tune.cli.options import (
    DEFAULT_OUT,
    Address,
    CheckpointSeconds,
    Data,
    DryRun,
    Estimate,
    Out,
    Server,
    Stale,
    WaitForNodes,
)
from tune.cli.remote import announce, chosen_client, on_command_line
from tune.cli.signals import interruptible
from tune.cli.sweep import INTERRUPTED, run_plan
from tune.records.wording import printable

if TYPE_CHECKING:
    from tune.records.jobs import Launch
    from tune.storage.store import Store

LOCAL_OPTIONS = ("dry_run", "estimate", "address", "wait_for_nodes", "checkpoint_seconds", "data")
UNRECORDED = (
    "The store does not say where on this machine the sweep was run. If it has code, files or data of its "
    "own, resume it from the folder that has them, and give --data as you did then."
)


def resume(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="A stored or submitted sweep.")],
    dry_run: DryRun = False,
    estimate: Estimate = False,
    stale: Stale = None,
    address: Address = None,
    wait_for_nodes: WaitForNodes = False,
    checkpoint_seconds: CheckpointSeconds = 60,
    out: Out = DEFAULT_OUT,
    data: Data = None,
    server: Server = None,
) -> None:
    """Go on with a stopped sweep, retry its failed trials, and take up its cancelled cells."""
    if client := chosen_client(context, server):
        if option := next((key for key in LOCAL_OPTIONS if on_command_line(context, key)), None):
            raise InputError(
                f"--{option.replace('_', '-')} is for a sweep that runs here, and not on a server. "
                "Leave it out, or name a store with --out."
            )
        with interruptible("Interrupted."):
            print(announce(client, client.resume(name, stale=stale), "resumed"))
        return
    with interruptible("Interrupted." if estimate else INTERRUPTED):
        from tune.monitoring.heartbeat import read_heartbeat
        from tune.records.jobs import Launch
        from tune.storage.cancelled import cancelled_cells, resume_cells
        from tune.storage.store import Store

        launch, store = Launch(stale, address, wait_for_nodes, checkpoint_seconds), Store(out)
        folder = store.sweep(name)
        if not (dry_run or estimate) and cancelled_cells(folder) and read_heartbeat(folder) is not None:
            resume_cells(folder)
            print(printable(f"{name}: already running, and takes up its cancelled cells"))
        else:
            data = data and data.expanduser().absolute()
            _run(store, name, launch, data, on_command_line(context, "data"), dry_run, estimate)


def _run(
    store: "Store",
    name: str,
    launch: "Launch",
    data: Path | None,
    data_given: bool,
    dry_run: bool,
    estimate: bool,
) -> None:
    """Resume the sweep here.

    `data` replaces the data folder of the last run if `data_given`, or if that has gone.
    """
    from seqml.plugins.assets import Lookup
    from tune.planning.plan import make_plan
    from tune.service.submission_file import latest_sweep
    from tune.spec.sweep_file import parse_sweep
    from tune.storage.launch_paths import LaunchPaths

    folder = store.sweep(name)
    file = parse_sweep(latest_sweep(folder), str(folder.path / "sweep.yaml"), name, (), name, None)
    recorded = LaunchPaths.read(folder)
    if recorded and not recorded.working.is_dir():
        recorded = None
    if recorded and not data_given:
        if recorded.data_in_memory:
            raise InputError(
                f"The sweep {name!r} was given its data as a Python mapping, which the store does not keep. "
                "To resume it, call tune.sweep again."
            )
        if recorded.data is None or recorded.data.exists():
            data = recorded.data
    paths = recorded or LaunchPaths(working=Path.cwd())
    with paths.entered():
        try:
            file = replace(file, lookup=Lookup(paths.beside))
            plan = make_plan(file, data or "", download=not (dry_run or estimate))
        except InputError as error:
            if recorded:
                raise
            raise InputError(f"{error}\n{UNRECORDED}") from None
        run_plan(plan, store, launch, dry_run, estimate)

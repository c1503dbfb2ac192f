"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class StaleChoice(StrEnum):
    reuse = "reuse"
    rerun = "rerun"


Out = Annotated[Path, typer.Option(envvar="SEQML_OUT", metavar="DIR", help="The folder that stores results.")]
Data = Annotated[
    Path | None, typer.Option(envvar="SEQML_DATA", metavar="DIR", help="The folder that holds data sets.")
]
Server = Annotated[
    str | None, typer.Option(envvar="SEQML_SERVER", metavar="URL", help="The address of `seqml serve`.")
]

Source = Annotated[str, typer.Argument(metavar="FILE|PRESET", help="A sweep file, or a preset's name.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Edits to the file, such as trial.steps=50 or seeds=1."),
]
NewName = Annotated[str | None, typer.Option(metavar="TEXT", help="Store it under this name.")]
Stale = Annotated[StaleChoice | None, typer.Option(help="What to do with results of other seqml code.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check it and list its cells. Run nothing.")]
Estimate = Annotated[
    bool, typer.Option("--estimate", help="Time a few steps, and print the time, memory and disk it needs.")
]
Address = Annotated[
    str | None, typer.Option(metavar="HOST:PORT|auto", help="Run the trials on this Ray cluster.")
]
WaitForNodes = Annotated[
    bool, typer.Option("--wait-for-nodes", help="Ask the cluster's autoscaler for nodes, and wait.")
]
CheckpointSeconds = Annotated[float, typer.Option(metavar="N", help="How often a running trial is saved.")]

DEFAULT_OUT = Path("runs")

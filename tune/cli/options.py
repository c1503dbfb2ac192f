"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Out = Annotated[Path, typer.Option(envvar="SEQML_OUT", metavar="DIR", help="The folder that stores results.")]
Data = Annotated[
    Path | None, typer.Option(envvar="SEQML_DATA", metavar="DIR", help="The folder that holds data sets.")
]

DEFAULT_OUT = Path("runs")

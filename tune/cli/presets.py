"""`seqml presets`."""

from typing import Annotated

import typer

from tune.presets import names, path


def presets(
    name: Annotated[str | None, typer.Argument(help="Print this one, to copy and edit.")] = None,
) -> None:
    """List the sweep files that come with seqml, or print one."""
    if name is not None:
        print(path(name).read_text("utf-8"), end="")
        return
    width = max(map(len, names()))
    for preset in names():
        title = path(preset).read_text("utf-8").partition("\n")[0].lstrip("# ")
        print(f"{preset:{width}}  {title}")

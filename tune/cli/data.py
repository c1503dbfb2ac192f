"""`seqml data`: list, fetch and look at data sets."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from seqml.errors import InputError
from tune.cli.options import DEFAULT_OUT, Data, Out
from tune.records.wording import printable

app = typer.Typer(help="List, fetch and look at data sets.", no_args_is_help=True)


@app.command("list")
def list_sets(data: Data = None) -> None:
    """List the data sets that have a name, where each is, and whether it loads."""
    from seqml.cache_folder import cache_folder
    from seqml.data.inventory import inventory

    _print_table(["name", "status", "from"], inventory(data and data.expanduser()))
    typer.echo(f"Cache: {cache_folder()}")


@app.command()
def fetch(
    names: Annotated[list[str], typer.Argument(help="The data sets' names.")],
    data: Data = None,
    image_size: Annotated[
        int | None, typer.Option(min=1, max=1024, help="Also decode them at this size, ready for a sweep.")
    ] = None,
) -> None:
    """Download data sets into the cache, unless they are already there or under --data."""
    from seqml.config.data_options import parse
    from seqml.data import loading
    from seqml.data.catalog import PUBLISHED
    from seqml.data.names import called

    names = list(map(_format_name, names))
    for name in names:
        loading.pending_download(name, data)  # A misspelt name is refused before any download.
    for name in names:
        if (known := called(parse(name)[0])) and loading.pending_download(name, data):
            typer.echo(f"{name}: terms of use: {PUBLISHED[known].terms}")
        typer.echo(f"{name}: {loading.fetch(name, data)}")
        if image_size:
            dataset = loading.load(name, image_size, data)
            count = sum(len(split.images) for split in dataset.splits.values())
            size = f" at {image_size} pixels" if dataset.kind == "images" else ""
            typer.echo(f"{name}: {count:,} {dataset.kind} decoded{size}")


@app.command()
def show(
    name: Annotated[str, typer.Argument(help="A data set's name or path, or its {name: ..., option: ...}.")],
    data: Data = None,
    image_size: Annotated[int, typer.Option(min=1, max=1024, help="The images' side, in pixels.")] = 84,
    out: Out = DEFAULT_OUT,
) -> None:
    """Count a data set's classes and items. Draw a contact sheet in OUT/data, or print some texts."""
    from seqml.config.data_options import parse
    from seqml.data import load, texts
    from seqml.data.contact_sheet import contact_sheet

    name = _format_name(name)
    dataset = load(name, image_size, data)
    kind, holds = dataset.kind, dataset.describe_inputs()
    if kind == "images":
        colour = "grey" if dataset.splits["train"].images.shape[3] == 1 else "colour"
        holds = f"{image_size} x {image_size}, {colour}"
    subset = ", a subset of the published set" if dataset.subset else ""
    typer.echo(f"{name}: {holds}{subset}")
    rows = []
    for split_name, split in dataset.splits.items():
        if not split.classes:
            continue
        fewest, most = min(split.counts), max(split.counts)
        smallest = split.classes[split.counts.index(fewest)]
        sizes = str(most) if fewest == most else f"{fewest} ({smallest}) to {most}"
        rows.append((split_name, str(len(split.classes)), str(len(split.images)), sizes))
    _print_table(["split", "classes", kind, f"{kind} a class"], rows)
    for line in (f"Split: by {dataset.split_by}", *(f"Note: {caution}" for caution in dataset.cautions())):
        typer.echo(printable(line))
    typer.echo(f"Fingerprint: {dataset.fingerprint}")
    for split_name, split in dataset.splits.items():
        if kind == "texts" and split.classes:
            for text in texts(split.images[: min(3, split.counts[0])]):
                typer.echo(printable(f"{split_name}, {split.classes[0]}: {text:.200}"))
    if kind != "images":
        return
    path = out.expanduser() / "data" / f"{Path(parse(name)[0]).resolve().name}.png"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        contact_sheet(dataset).save(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give another --out.") from error
    typer.echo(f"Contact sheet: {path}")


def _format_name(name: str) -> str:
    """Format a data set's name. A mapping of a name and options is written as in a sweep file."""
    from seqml.config.data_options import format_names
    from tune.spec.yaml_text import parse

    return str(format_names(parse(name, "The data set"), "dataset")) if name.startswith("{name:") else name


def _print_table(columns: list[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell if cell.isprintable() else repr(cell)) for cell in row))
    console = Console()
    Console(width=console.width if console.is_terminal else 10_000).print(table)

"""Progress of downloads and decoding, on standard error when that is a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn


@contextmanager
def meter(title: str, total_bytes: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function that adds to the count: of bytes if there is a total, else of items."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda count: None
        return
    counts = (
        [TextColumn("{task.completed:,.0f} items")]
        if total_bytes is None
        else [DownloadColumn(), TimeRemainingColumn()]
    )
    columns = [TextColumn("{task.description}", markup=False), BarColumn(), *counts]
    with Progress(*columns, console=console, transient=True) as progress:
        task = progress.add_task(title, total=total_bytes)
        yield lambda count: progress.advance(task, count)

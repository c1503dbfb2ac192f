"""Shows how far a trial in this process has come."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from tune.records.wording import QUIET_SECONDS, duration


@contextmanager
def trial_bar() -> Iterator[Callable[[float], None]]:
    """A bar from the first report on, so that it does not cross a download's. Without a terminal, lines."""
    console = Console(stderr=True)
    bar = Progress(BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), console=console, transient=True)
    task = bar.add_task("", total=1)
    started = spoke = time.monotonic()

    def report(fraction: float) -> None:
        nonlocal spoke
        if console.is_interactive:
            bar.start()
            bar.update(task, completed=fraction)
        elif fraction and time.monotonic() - spoke >= QUIET_SECONDS:
            spoke = time.monotonic()
            left = (spoke - started) * (1 - fraction) / fraction
            print(f"{fraction:.0%} done, about {duration(left)} left", file=sys.stderr)

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()

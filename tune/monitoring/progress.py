"""What a running sweep says on standard error: a line per trial and, on a terminal, a live bar."""

import time
from typing import Any, Protocol

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tune.records.jobs import Job
from tune.records.results import StoredResult
from tune.records.wording import QUIET_SECONDS, duration, printable


class Workload(Protocol):
    def headline(self) -> str:
        """Say how many cells and trials there are, and how many are stored."""

    def total(self) -> int:
        """Return at most how many trials have to run. It falls when a search finds a point stored."""

    def name(self, job: Job) -> str: ...


class Progress:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._ended = 0
        self._running: dict[str, dict[str, float]] = {}
        self._started: float | None = None
        self._work = 0.0
        """Done since then, in trials. What a checkpoint brought along is not in it."""
        self._waiting = False
        self._spoke = time.monotonic()
        self._console = Console(stderr=True)
        self._live = Live(
            console=self._console, get_renderable=self._bar, transient=True, redirect_stdout=False
        )

    @property
    def _total(self) -> int:
        return self._workload.total()

    def __enter__(self) -> "Progress":
        self.say(self._workload.headline())
        if self._total and self._console.is_interactive:
            self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def say(self, line: str, style: str = "") -> None:
        """Print one line, above the bar if there is one."""
        self._spoke = time.monotonic()
        self._console.print(Text(printable(line), style), soft_wrap=True)

    def waiting(self) -> None:
        if not self._waiting:
            self._waiting = True
            self.say("Waiting for another sweep, which is running the trials that are left")

    def advanced(self, job: Job, fraction: float, stalled: float = 0.0) -> None:
        now = time.monotonic()
        self._started = now if self._started is None else self._started
        trial = self._running.get(job.trial_id, {"started": time.time(), "fraction": fraction})
        self._work += fraction - trial["fraction"]
        self._running[job.trial_id] = trial | {"fraction": fraction, "stalled": stalled}
        if not self._live.is_started and now - self._spoke >= QUIET_SECONDS:
            self.say(self._status())

    def dropped(self, job: Job) -> None:
        self._running.pop(job.trial_id, None)

    def finished(
        self, job: Job, result: StoredResult, *, elsewhere: bool = False, reused: bool = False
    ) -> None:
        if trial := self._running.pop(job.trial_id, None):
            self._work += 1 - trial["fraction"]
        self._ended += 1
        name = self._workload.name(job)
        notes = ["by another sweep" if elsewhere else duration(result.seconds or 0)]
        if reused:
            notes.append("from stored training")
        if not self._live.is_started and self._ended < self._total and (left := self._left()):
            notes.append(left)
        line = f"[{self._ended}/{self._total}] {result.status} {name} ({', '.join(notes)})"
        if result.status == "done":
            self.say(line)
        else:
            self.say(f"{line}: {result.error}" if result.error else line, "red")

    def state(self) -> dict[str, Any]:
        """Return the running trials, and the time left at the pace since the first one began."""
        left = None
        if self._started is not None and self._work > 0 and not self._sum("stalled"):
            ahead = max(0, self._total - self._ended - self._sum("fraction"))
            left = ahead * (time.monotonic() - self._started) / self._work
        return {"running": self._running.copy(), "seconds_left": left}

    def _sum(self, key: str) -> float:
        return sum(trial[key] for trial in self._running.copy().values())  # other threads ask too

    def _left(self) -> str | None:
        seconds = self.state()["seconds_left"]
        return None if seconds is None else f"about {duration(seconds)} left"

    def _status(self) -> str:
        if self._started is None:
            doing = "waiting" if self._waiting else "starting workers"
        else:
            stalls = sum(bool(trial["stalled"]) for trial in self._running.copy().values())
            doing = f"{len(self._running) - stalls} running" + (f", {stalls} stalled" if stalls else "")
        return ", ".join(filter(None, [f"{self._ended}/{self._total} finished", doing, self._left()]))

    def _bar(self) -> Table:
        row = Table.grid(padding=(0, 1))
        bar = ProgressBar(
            self._total, self._sum("fraction") + self._ended, width=20, pulse=self._started is None
        )
        row.add_row(bar, Text(self._status()))
        return row

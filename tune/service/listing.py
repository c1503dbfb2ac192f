"""A sweep's trials or cells as a list that is paged on the server, since it may be very long."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from tune.records.status import Status
from tune.records.wording import printable, show
from tune.service.selection import select

if TYPE_CHECKING:
    from tune.analysis.sweep_results import SweepResults

PAGE_ROWS = 50
SHORT = ("pending", "cancelled", "missing", "failed", "diverged")
"""A cell has the first of these that one of its trials has."""


class Column(NamedTuple):
    heading: str
    form: str | None = None
    """How its numbers are written. A column of settings has none."""

    def text(self, value: Any) -> str:
        if value is None:
            return ""
        return format(value, f"z{self.form}") if self.form else printable(show(value))


class Row(NamedTuple):
    key: str
    """A trial's id, or a cell's number."""
    status: str
    trials: list[str]
    """Those of its trials that may be running."""
    texts: list[str]


@dataclass(frozen=True)
class Page:
    columns: list[Column]
    rows: list[Row]
    number: int
    pages: int
    matching: int
    total: int
    finished: int


def encode(sweep: "SweepResults", kind: str) -> bytes:
    """Encode the whole list of "trials" or "cells", for `page_of`."""
    from tune.analysis.frames import to_rows

    trials = to_rows(sweep.trials)
    owners = (number for number, size in enumerate(sweep.sizes) for _ in range(size))
    trials = [row | {"cell": cell} for row, cell in zip(trials, owners, strict=True)]
    settings = {key: Column(key) for key in ("variant", *sweep.manifest.varied, "point")}
    records: list[dict[str, Any]]
    if kind == "trials":
        records = [
            row | {"key": row["trial_id"], "open": [row["trial_id"]] if row["status"] != "done" else []}
            for row in trials
        ]
        columns = {metric.name: Column(metric.heading, metric.form) for metric in sweep.shown} | settings
        columns |= {"steps": Column("steps")}
        columns |= {"seed": Column("seed"), "cell": Column("cell"), "seconds": Column("seconds", ".1f")}
    else:
        records = list(_cells(sweep, to_rows(sweep.summary), trials))
        columns = {
            "tau" if metric.name == "tau" else f"{metric.name}_mean": Column(metric.heading, metric.form)
            for metric in sweep.shown
        }
        columns = settings | columns | {"n": Column("n", ".0f")}
    columns = {
        key: column for key, column in columns.items() if any(row.get(key) is not None for row in records)
    }
    rows = [
        Row(
            row["key"],
            row["status"],
            row["open"],
            [column.text(row.get(key)) for key, column in columns.items()],
        )
        for row in records
    ]
    return json.dumps([list(columns.values()), rows, finished(sweep)]).encode()


def finished(sweep: "SweepResults") -> int:
    """Return how many trials are done or have diverged.

    A page compares it with the status, to see what is old.
    """
    trials = sweep.trials
    return int(trials.loc[trials["status"].isin(["done", "diverged"]), "trial_id"].nunique())


def page_of(content: bytes, kind: str, status: Status, query: str, sort: str, number: int) -> Page:
    columns, rows, ended = _decode(content)
    running = {trial.trial_id for trial in status.running}
    current = (row if running.isdisjoint(row.trials) else row._replace(status="running") for row in rows)
    headings = [kind.removesuffix("s"), "status", *(column.heading for column in columns)]
    matching = select(current, headings, lambda row: (row.key, row.status, *row.texts), query, sort)
    pages = max(1, math.ceil(len(matching) / PAGE_ROWS))
    number = min(max(number, 1), pages)
    shown = matching[(number - 1) * PAGE_ROWS : number * PAGE_ROWS]
    return Page(columns, shown, number, pages, len(matching), len(rows), ended)


def _cells(
    sweep: "SweepResults", summary: Sequence[dict[str, Any]], trials: Sequence[Mapping[str, Any]]
) -> Iterator[dict[str, Any]]:
    short = defaultdict[int, dict[str, str]](dict)
    for trial in trials:
        if trial["status"] != "done":
            short[trial["cell"]][trial["trial_id"]] = trial["status"]
    for number, row in enumerate(summary):
        statuses = set(short[number].values())
        if number in sweep.histories and not sweep.histories[number].finished and "missing" not in statuses:
            statuses.add("cancelled" if number in sweep.overlap.cancelled else "pending")
        status = next((status for status in SHORT if status in statuses and not row["complete"]), "done")
        yield row | {"key": str(number), "status": status, "open": list(short[number])}


@lru_cache(maxsize=4)
def _decode(content: bytes) -> tuple[list[Column], list[Row], int]:
    columns, rows, ended = json.loads(content)
    return [Column(*fields) for fields in columns], [Row(*fields) for fields in rows], ended

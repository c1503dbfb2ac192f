"""A sweep's trials or cells as a list that is filtered, sorted and paged here, since it may be very long."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from tune.records.status import Status
from tune.records.wording import printable, show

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
    key: str | int
    """A trial's id, or a cell's number."""
    status: str
    cell: int
    trials: list[str]
    """Those of its trials that may be running."""
    values: list[Any]
    words: str
    """What a filter looks in: each setting as KEY=VALUE, between spaces."""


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
    """Encode the whole list of "trials" or "cells", for `select`."""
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
    named = {key: column for key, column in columns.items() if not column.form} | {"cell": Column("cell")}
    rows = [
        Row(
            row["key"],
            row["status"],
            row["cell"],
            row["open"],
            [row.get(key) for key in columns],
            " ".join(
                f"{k}={column.text(row[k])}" for k, column in named.items() if row.get(k) is not None
            ).lower(),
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


def select(content: bytes, status: Status, query: str, sort: str, number: int) -> Page:
    """Filter, sort and page the list.

    `sort` is "key", "status" or a column's heading, after a minus for the descending order.
    """
    columns, rows, ended = _decode(content)
    running = {trial.trial_id for trial in status.running}

    def current(row: Row) -> Row:
        return row if running.isdisjoint(row.trials) else row._replace(status="running")

    # KEY=VALUE must match in full, so that seed=1 does not find seed=10.
    words = [f" {word} " if "=" in word.strip("=") else word for word in query.lower().split()]
    matching = list(map(current, rows))
    for word in words:
        matching = [row for row in matching if word in f" {row.key} status={row.status} {row.words} "]
    matching = _sorted(matching, [column.heading for column in columns], sort)
    pages = max(1, math.ceil(len(matching) / PAGE_ROWS))
    number = min(max(number, 1), pages)
    shown = matching[(number - 1) * PAGE_ROWS : number * PAGE_ROWS]
    return Page(columns, shown, number, pages, len(matching), len(rows), ended)


def _sorted(rows: list[Row], headings: Sequence[str], sort: str) -> list[Row]:
    """Sort numbers as numbers, then text, and empty values last in either direction."""
    name, names = sort.removeprefix("-"), ["key", "status", *headings]
    if name not in names:
        return rows
    place = names.index(name)
    pairs = [((row.key, row.status, *row.values)[place], row) for row in rows]
    known = [
        ((0, v) if isinstance(v, int | float) else (1, show(v)), row) for v, row in pairs if v is not None
    ]
    known.sort(key=lambda pair: pair[0], reverse=sort.startswith("-"))
    return [row for _, row in known] + [row for value, row in pairs if value is None]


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
        yield row | {"key": number, "cell": number, "status": status, "open": list(short[number])}


@lru_cache(maxsize=4)
def _decode(content: bytes) -> tuple[list[Column], list[Row], int]:
    columns, rows, ended = json.loads(content)
    return [Column(*fields) for fields in columns], [Row(*fields) for fields in rows], ended

"""The points that each search has tried, with their validation scores."""

import math
from collections.abc import Iterator

import pandas as pd

from tune.analysis.sweep_results import SweepResults
from tune.records.metrics import get_metric
from tune.records.wording import printable, share, spread
from tune.render.table import Entry, Table


def point_tables(sweep: SweepResults) -> Iterator[Table]:
    return (_points(sweep, cell) for cell in sweep.searches)


def _points(sweep: SweepResults, cell: int) -> Table:
    """Return the Pareto front, then the rest, best first.

    With halving the last rung comes first, and the lower ones have columns of their own. The cell's own notes
    stand on the first line.
    """
    history, stated = sweep.histories[cell], sweep.manifest.cells[cell].metrics
    objectives, order = history.objectives, list(history.order())
    further = [metric.validation for metric in sweep.chosen if metric.validation not in objectives]
    further = [name for name in further if any(pd.notna(point.mean(name)) for point in history.points)]
    lower = [name for point in history.points[:1] for name in history.lower_rung_values(point)]
    metrics = [*objectives, *further, *(name.rpartition("@")[0] for name in lower)]
    forms = [get_metric(name, stated).form for name in metrics]
    keys = list(dict.fromkeys(key for p in history.points for key in p.values if key in p.settings))
    rows: list[list[Entry]] = []
    for number in order:
        point = history.points[number]
        settings = [point.settings.get(key) if key in point.values else None for key in keys]
        values = [
            *(history.objective_values(point) or [math.nan] * len(objectives)),
            *map(point.mean, further),
        ]
        values += history.lower_rung_values(point).values()
        first, *rest = (spread(value, form=form) for value, form in zip(values, forms, strict=True))
        front = "Pareto front" if len(objectives) > 1 and number in history.front else ""
        notes = [front if point.score else point.status, sweep.rows[cell]["notes"] if not rows else ""]
        rows.append(
            [
                Entry(str(number)),
                *(Entry("" if value is None else sweep.names.value(value)) for value in settings),
                Entry(first, number == history.chosen),
                *map(Entry, [*rest, share(point.seeds_done, len(point.seeds))]),
                Entry(printable("; ".join(note for note in notes if pd.notna(note) and note))),
            ]
        )
    headings = [*map(printable, ["point", *keys, *objectives, *further, *lower]), "n", "notes"]
    sides = "l" * (len(keys) + 1) + "r" * (len(metrics) + 1) + "l"
    shown = slice(None if any(row[-1].text for row in rows) else -1)
    return Table(
        f"search: {sweep.names.within(history.title(cell))}",
        headings[shown],
        sides[shown],
        [row[shown] for row in rows],
        starred=[place for place, number in enumerate(order) if number == history.chosen],
        star="the chosen point" if history.finished else "the best point so far",
    )

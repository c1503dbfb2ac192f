"""Cells in rows and columns, and the best of each column. Bold type, `best` and the findings all read it."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from tune.analysis.cell_results import SWEEP, CellResults, seed_means
from tune.analysis.statistics import rounded, tied
from tune.planning.matching import ORDER, SEARCHED
from tune.records.metrics import Metric
from tune.records.wording import show

VARIANT = "variant"
DATA_KEYS = ("domains", "dataset")
NO_MEAN = ("shots", "learner", "method", "inner", "protocol")
"""Columns of these keys stand side by side, and a mean of them would say nothing."""


@dataclass(frozen=True, eq=False)
class PivotRow:
    settings: dict[str, Any]
    """Its value for each key that names the rows."""
    name: str
    cells: list[CellResults | None]
    """One for each column, where the sweep has it."""


@dataclass(frozen=True, eq=False)
class Score:
    """One number of a table: a metric of a cell, or its mean over a row's cells."""

    row: PivotRow
    metric: Metric
    cells: list[CellResults]

    @property
    def complete(self) -> bool:
        return all(cell.complete for cell in self.cells)

    @cached_property
    def values(self) -> list[float]:
        """One for each seed. The columns that survive a failure are a biased sample, and have no mean."""
        if len(self.cells) > 1 and not self.complete:
            return []
        having = all(cell.has(self.metric) for cell in self.cells)
        return seed_means(self.cells, self.metric.name) if having else []

    @cached_property
    def mean(self) -> float:
        return fmean(self.values) if self.values else math.nan

    @property
    def std(self) -> float:
        squares = math.fsum((value - self.mean) ** 2 for value in self.values)
        return math.sqrt(squares / (len(self.values) - 1)) if len(self.values) > 1 else math.nan


@dataclass(frozen=True)
class Ranking:
    """The scores of one column that face the same problem."""

    rivals: list[Score]

    @cached_property
    def ranked(self) -> list[Score]:
        """The complete ones, the best first."""
        complete = [score for score in self.rivals if score.complete and score.values]
        return sorted(complete, key=lambda s: (-s.metric.direction * rounded(s.mean), s.row.name))

    @property
    def best(self) -> list[Score]:
        """Several if they tie, and none without a rival."""
        if len(self.rivals) < 2:
            return []
        return [score for score in self.ranked if tied(score.mean, self.ranked[0].mean)]


class Pivot:
    """Cells with a column for each value of `key`, or with one column if it is None.

    The rows are named by `row_keys`, by default the sweep's own axes. Any other key that still tells cells
    apart joins them, so a place never holds two cells.
    """

    def __init__(self, cells: Sequence[CellResults], key: str | None, row_keys: Sequence[str] = ()) -> None:
        self.cells, self.key = cells, key
        self.columns, placed = _columns(cells, key)
        self.has_mean = len(self.columns) > 1 and key not in NO_MEAN
        self.row_keys = self._row_keys(placed, row_keys)
        by_name = defaultdict[Hashable, list[list[CellResults | None]]](list)
        for column, cell in placed:
            alike = by_name[tuple(_identity(cell, key) for key in self.row_keys)]
            if all(row[column] for row in alike):
                alike.append([None] * len(self.columns))
            next(row for row in alike if not row[column])[column] = cell
        self.rows = [self._row(row) for alike in by_name.values() for row in alike]
        self._scores: dict[Metric, list[list[Score | None]]] = {}

    @property
    def lead(self) -> Metric:
        return self.cells[0].lead

    @property
    def crossed(self) -> bool:
        """Whether several rows, and at least half of them, have each of several columns."""
        full = sum(all(row.cells) for row in self.rows)
        return len(self.columns) > 1 and full > 1 and 2 * full >= len(self.rows)

    def scores(self, metric: Metric) -> list[list[Score | None]]:
        """Return each column's scores, row by row. The mean is the last column."""
        if metric not in self._scores:
            columns = [
                [Score(row, metric, [cell]) if (cell := row.cells[n]) else None for row in self.rows]
                for n in range(len(self.columns))
            ]
            if self.has_mean:
                means = [Score(row, metric, [*filter(None, row.cells)]) for row in self.rows]
                columns.append([mean if all(mean.row.cells) else None for mean in means])
            self._scores[metric] = columns
        return self._scores[metric]

    def rankings(self, metric: Metric, column: int = -1) -> list[Ranking]:
        """Rank a column, by default the last, once for each problem."""
        rivals = defaultdict(list)
        for score in filter(None, self.scores(metric)[column]):
            rivals[tuple(cell.problem_for(metric.name) for cell in score.cells)].append(score)
        return [Ranking(scores) for scores in rivals.values()]

    def best(self, metric: Metric) -> set[Score]:
        """Return the best scores of every column. A cell's tau is a fit and no mean, and is not ranked."""
        if metric.undirected or metric.name == "tau":
            return set()
        columns = range(len(self.scores(metric)))
        return {score for n in columns for ranking in self.rankings(metric, n) for score in ranking.best}

    def _row_keys(self, placed: Sequence[tuple[int, CellResults]], wanted: Sequence[str]) -> list[str]:
        columns = [column for column, _ in placed]

        def values(key: str) -> list[Hashable]:
            return [_identity(cell, key) for _, cell in placed]

        axes = [key for cell in self.cells for key in (*cell.axes, *cell.searched) if key != "protocol"]
        axes = [
            key for key in dict.fromkeys(axes) if any(c.settings.get(key) is not None for c in self.cells)
        ]
        if self.key:
            axes = [key for key in axes if key not in (self.key, SWEEP)]
        # Variants that each lie within one column, such as "one-shot", would keep the rows apart.
        if any(cell.variant for cell in self.cells) and not (self.key and _decides(values(VARIANT), columns)):
            axes.insert(0, VARIANT)
        keys = list(wanted or axes)
        if len({*values("protocol")}) > 1 and {"protocol", VARIANT}.isdisjoint([self.key, *keys]):
            keys.append("protocol")  # A cell may have none of the other protocol's keys.
        swept = [key for cell in self.cells for key in cell.swept if key != ORDER]
        for key in dict.fromkeys([*axes, *swept, VARIANT]):
            if key == self.key or (self.key and _decides(columns, values(key))):
                continue
            names = list(zip([None] * len(placed), *map(values, keys), strict=True))
            # A mean must not run over a second key. Without one, only a shared place needs it.
            whole_row = self.has_mean and key != VARIANT
            if not _decides(names if whole_row else list(zip(names, columns, strict=True)), values(key)):
                keys.append(key)
        return keys

    def _row(self, cells: list[CellResults | None]) -> PivotRow:
        first, *others = filter(None, cells)
        settings = {key: setting(first, key) for key in self.row_keys}
        for key, value in settings.items():
            if any(setting(cell, key) != value for cell in others):
                settings[key] = SEARCHED
        if not self.key:
            return PivotRow(settings, first.name, cells)
        fixed = {key: value for key, value in settings.items() if key not in (VARIANT, *first.searched)}
        return PivotRow(settings, first.names.label(settings.get(VARIANT), fixed) or first.name, cells)


def main_pivot(cells: Sequence[CellResults]) -> Pivot:
    """Arrange one protocol's cells, with a column for each order or data set if they are crossed."""
    for key in DATA_KEYS if cells[0].lead.built_in else ():
        if (pivot := crossed_with(cells, key)) is not None:
            return pivot
    return Pivot(cells, None)


def crossed_with(cells: Sequence[CellResults], key: str) -> Pivot | None:
    if not all(key in cell.swept and key not in cell.searched for cell in cells):
        return None
    pivot = Pivot(cells, key)
    return pivot if pivot.crossed else None


def setting(cell: CellResults, key: str) -> Any:
    return cell.variant if key == VARIANT else cell.settings.get(key)


def _identity(cell: CellResults, key: str) -> Hashable:
    """Return what must be equal within a row. Each cell may tune a searched key for itself."""
    value = SEARCHED if key in cell.searched else setting(cell, key)
    return repr(value) if isinstance(value, list | dict) else value


def _decides(causes: Iterable[Hashable], values: Iterable[Hashable]) -> bool:
    """Return whether equal causes always go with equal values."""
    pairs = set(zip(causes, values, strict=True))
    return len(pairs) == len({cause for cause, _ in pairs})


def _columns(
    cells: Sequence[CellResults], key: str | None
) -> tuple[list[Any], list[tuple[int, CellResults]]]:
    """Return the columns' values, and each cell with the number of its column.

    A cell without an order, such as joint training, stands under every order of its domains.
    """
    if key is None:
        return [None], [(0, cell) for cell in cells]
    unordered = {cell for cell in cells if key == "domains" and not cell.ordered}
    values = {show(setting(cell, key)): setting(cell, key) for cell in cells if cell not in unordered}
    placed = []
    for cell in cells:
        value = setting(cell, key)
        orders = (
            [text for text, v in values.items() if sorted(v) == sorted(value)] if cell in unordered else []
        )
        if not orders:
            values.setdefault(show(value), value)
        placed += [(text, cell) for text in orders or [show(value)]]
    numbers = {text: number for number, text in enumerate(values)}
    return list(values.values()), [(numbers[text], cell) for text, cell in placed]

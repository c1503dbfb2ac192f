"""The summary as the papers lay it out: a row for each method, and columns for each learner or shot count."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from tune.analysis.cell_results import SWEEP, CellResults
from tune.analysis.frames import Row
from tune.analysis.statistics import tied
from tune.analysis.sweep_results import SweepResults
from tune.records.metrics import Metric
from tune.records.wording import count, label, printable, show
from tune.render.blocks import Block, Line, blocks
from tune.render.table import Entry, Table

SIDE_BY_SIDE = ("shots", "learner")
MOST_GROUPS, MOST_SPARSE_KEYS = 3, 3
MOST_METRICS = 6
"""In one table, and half as many if groups stand side by side. More would not fit a page."""

Placed = dict[Hashable, tuple[Line, dict[Hashable, tuple[Line, CellResults]]]]
"""For each row, the line that names it, and its cell in each group of columns."""


def summary_tables(sweep: SweepResults) -> Iterator[Table]:
    for block in blocks(sweep):
        cells = block.cells
        for part in block.parts(MOST_METRICS // 2 if _place(block, cells)[0] else MOST_METRICS):
            yield _summary(part, cells, sweep.rows)


def plain_table(block: Block, *, footnotes: bool = False) -> Table:
    """Return a row for each line, with its notes in a column, or as footnotes."""
    left, labels = block.labels()
    notes = ["notes"] if any(line.notes for line in block.lines) and not footnotes else []
    rows = []
    for names, line in zip(labels, block.lines, strict=True):
        first = Entry(line.numbers[0], line.best, (line.notes,) if footnotes and line.notes else ())
        rest = [*line.numbers[1:], *[line.notes] * len(notes)]
        rows.append([*map(Entry, names), first, *map(Entry, rest)])
    sides = "l" * len(left) + "r" * len(block.headings) + "l" * len(notes)
    return Table(block.title, [*left, *block.headings, *notes], sides, rows, bold=block.best)


def _summary(block: Block, cells: Sequence[CellResults], rows: Sequence[Row]) -> Table:
    key, placed = _place(block, cells)
    groups: list[Any] = list(dict.fromkeys(cell.settings[key] if key else None for cell in cells))
    left, labels = _labels(replace(block, lines=[line for line, _ in placed.values()]))
    everywhere = [
        note for note in _notes(block.lines[0]) if all(note in _notes(line) for line in block.lines)
    ]
    bold = _best(cells, rows, key, block.metrics)

    def entries(line: Line, cell: CellResults) -> Iterator[Entry]:
        notes = tuple(note for note in _notes(line) if note not in everywhere)
        for place, text in enumerate(line.numbers):
            yield Entry(text, (cell, place) in bold, () if place else notes)

    body = []
    for names, (_, by_group) in zip(labels, placed.values(), strict=True):
        body.append([*map(Entry, names)])
        for group in groups:
            body[-1] += entries(*by_group[group]) if group in by_group else [Entry()] * len(block.headings)
    spans = [
        (count(group, "shot") if key == "shots" else show(group), len(block.headings)) for group in groups
    ]
    scored = "Test classes" if cells[0].lead.built_in else "Test scores"
    caption = [f"{scored}. Mean ± sample standard deviation over n seeds."]
    caption += ["Bold: the best of the complete cells on one problem."] if bold else []
    caption += ["All cells: " + "; ".join(everywhere) + "."] if everywhere else []
    return Table(
        block.title,
        [*left, *block.headings * len(groups)],
        "l" * len(left) + "r" * len(block.headings) * len(groups),
        body,
        [("", len(left)), *spans] if key else [],
        caption,
    )


def _labels(block: Block) -> tuple[list[str], list[list[str]]]:
    """Return the columns that name the cells.

    Where each variant changes keys of its own, their columns are mostly empty, and fold into one.
    """
    keys = {key for line in block.lines for key in line.keys}
    filled = sum(len(line.keys) for line in block.lines)
    if len(keys) > MOST_SPARSE_KEYS and 2 * filled < len(keys) * len(block.lines):
        lines = [replace(line, keys={"settings": label(None, line.keys)}) for line in block.lines]
        block = replace(block, lines=lines)
    return block.labels()


def _place(block: Block, cells: Sequence[CellResults]) -> tuple[str | None, Placed]:
    """Return the key whose values stand side by side, if there is one, and the rows."""
    for key in SIDE_BY_SIDE if cells[0].lead.built_in else ():
        if placed := _side_by_side(block, cells, key):
            return key, placed
    return None, {cell: (line, {None: (line, cell)}) for line, cell in zip(block.lines, cells, strict=True)}


def _side_by_side(block: Block, cells: Sequence[CellResults], key: str) -> Placed | None:
    """Arrange the rows.

    Return None unless the key has a few values, and some row would hold several cells.
    """
    values = [cell.settings.get(key) for cell in cells]
    if None in values or not 1 < len({*values}) <= MOST_GROUPS or any(key in cell.searched for cell in cells):
        return None
    variants: dict[Hashable, Counter[str | None]] = defaultdict(Counter)
    for value, cell in zip(values, cells, strict=True):
        variants[value][cell.variant] += 1
    # Variants that each lie within one group, such as "one-shot", would keep the rows apart.
    dropped = sum(map(len, variants.values())) == len({cell.variant for cell in cells})
    # So would sweeps, unless they alone tell two cells apart.
    sweeps = [cell.settings.get(SWEEP) for cell in cells]
    apart = len({*zip(sweeps, values, strict=True)}) == len({*sweeps})
    hidden = {key}
    if apart and not any(SWEEP in cell.swept for cell in cells):
        hidden.add(SWEEP)
    placed: Placed = {}
    for value, line, cell in zip(values, block.lines, cells, strict=True):
        notes = [f"{k}={show(v)}" for k, v in line.keys.items() if k in cell.searched]
        if dropped and cell.variant != variants[value].most_common(1)[0][0]:
            notes.append(f"variant {cell.variant}")
        keys = {k: v for k, v in line.keys.items() if k not in hidden and k not in cell.searched}
        name = replace(line, variant=None if dropped else line.variant, keys=keys)
        row = name.variant, *sorted((k, show(v)) for k, v in keys.items())
        name, by_group = placed.get(row, (name, {}))
        if value in by_group:
            return None
        common = {k: v for k, v in name.settings.items() if line.settings.get(k) == v}
        placed[row] = replace(name, settings=common), by_group
        by_group[value] = replace(line, notes=printable("; ".join(filter(None, [*notes, line.notes])))), cell
    named = any(name.variant or name.keys for name, _ in placed.values())
    return placed if named and len(placed) < len(cells) else None


def _best(
    cells: Sequence[CellResults], rows: Sequence[Row], key: str | None, metrics: Sequence[Metric]
) -> set[tuple[CellResults, int]]:
    """Return the best cells, each with its metric's position.

    A cell's tau is a fit and no mean, and is not ranked.
    """
    best = set()
    for place, metric in enumerate(metrics):
        if metric.undirected or metric.name == "tau":
            continue
        rivals = defaultdict(list)
        for cell in cells:
            rivals[cell.problem_for(metric.name), cell.settings[key] if key else None].append(cell)
        for group in (group for group in rivals.values() if len(group) > 1):
            scores = {
                c: metric.direction * rows[c.number][f"{metric.name}_mean"] for c in group if c.complete
            }
            top = max(filter(pd.notna, scores.values()), default=math.nan)
            best |= {(cell, place) for cell, score in scores.items() if tied(score, top)}
    return best


def _notes(line: Line) -> tuple[str, ...]:
    return tuple(filter(None, line.notes.split("; ")))

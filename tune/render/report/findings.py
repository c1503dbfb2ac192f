"""What a reader should know first, in sentences. Each repeats a figure of the tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd

from tune.analysis.frames import Row
from tune.analysis.statistics import CONSTANT, FEW_SEEDS, HIGHER, LEAST_SEEDS, LOWER, UNCLEAR
from tune.analysis.sweep_results import SweepResults
from tune.records.metrics import Metric
from tune.records.wording import count, label, p_text, printable, spread
from tune.render.comparisons import effects_add_nothing

MOST_NAMED = 5


def findings(sweep: SweepResults) -> Iterator[str]:
    yield from _leaders(sweep)
    yield from _against_baseline(sweep)
    if not effects_add_nothing(sweep):
        yield from _effects(sweep.effects.to_dict("records"), sweep.shown)
    if orders := [row for row in sweep.orders.to_dict("records") if row["metric"] == "acc"]:
        widest = max(orders, key=lambda row: row["most"] - row["least"])
        yield (
            f"Across {widest['orders']} domain orders, ACC varies most for {widest['cells']}: "
            f"from {widest['least']:.2f} to {widest['most']:.2f}."
        )


def cautions(sweep: SweepResults) -> Iterator[str]:
    cells = sweep.cells
    if short := sum(not cell.complete for cell in cells):
        yield f"Incomplete, and so neither ranked nor compared: {short:,} of {count(len(cells), 'cell')}."
    if few := [len(cell.done) for cell in cells if cell.complete and len(cell.done) < LEAST_SEEDS]:
        yield f"With {count(min(few), 'seed')} there are too few to tell a difference from chance."
    notes = {note for row in sweep.rows if pd.notna(row["notes"]) for note in row["notes"].split("; ")}
    for note in sorted(notes):
        if note.startswith(("mixed ", "damaged", "data subset", "search changes")):
            yield f"{note[0].upper()}{note[1:]}."
    for name, own in sweep.manifest.data.items():
        yield from (printable(f"Data set {name}: {caution}.") for caution in own.cautions)
    names = {name for c in cells for name in (c.settings.get("dataset", ""), *c.settings.get("domains", ()))}
    if any(name.startswith("synthetic-") for name in names):
        yield "Some of the data is generated, and its figures say nothing about real images."
    if "incomparable" in sweep.summary and (unlike := sweep.summary["incomparable"].count()):
        yield f"The published figures cannot be compared with {count(unlike, 'cell')}, whose settings differ."


def _leaders(sweep: SweepResults) -> Iterator[str]:
    problems = defaultdict(list)
    for cell in sweep.cells:
        if cell.complete:
            problems[cell.problem].append((cell.name, sweep.rows[cell.number]))
    for rivals in list(problems.values())[:MOST_NAMED]:
        (name, row), *rest = sorted(rivals, key=lambda rival: -rival[1]["acc_mean"])
        figures = spread(row["acc_mean"], row["acc_std"])
        if not rest:
            yield f"ACC is {figures} for {name}."
            continue
        second, other = rest[0]
        yield (
            f"The highest ACC of {count(len(rivals), 'cell')} on one problem is {figures}, for {name}. "
            f"Next is {second}, with {spread(other['acc_mean'], other['acc_std'])}."
        )


def _against_baseline(sweep: SweepResults) -> Iterator[str]:
    if "baseline" not in sweep.summary:
        return
    for each in sweep.shown:
        metric, name = each.name, each.heading
        rows = [
            (row[f"{metric}_verdict"], cell.name, row[f"{metric}_diff"], _caveats(row, metric))
            for cell, row in zip(sweep.cells, sweep.rows, strict=True)
            if pd.notna(row[f"{metric}_diff"])
        ]
        rows.sort(key=lambda row: -abs(row[2]))
        parts = [
            f"{verdict} for {_some(named)}"
            for verdict in (HIGHER, LOWER)
            if (named := [f"{c} ({diff:+{each.form}}{but})" for own, c, diff, but in rows if own == verdict])
        ]
        counts = Counter(verdict for verdict, *_ in rows)
        parts += [f"{own} for {count(counts[own], 'cell')}" for own in (UNCLEAR, FEW_SEEDS) if counts[own]]
        parts += [f"no spread to test for {count(counts[CONSTANT], 'cell')}"] if counts[CONSTANT] else []
        if parts:
            baseline = label(None, sweep.manifest.baseline)
            yield f"{name} against the baseline ({baseline}): {'; '.join(parts)}."


def _effects(rows: Sequence[Row], metrics: Sequence[Metric]) -> Iterator[str]:
    for each in metrics:
        metric, name, form = each.name, each.heading, each.form
        own = [row for row in rows if row["metric"] == metric and row["n"] >= LEAST_SEEDS]
        clear = sorted(
            (row for row in own if row["verdict"] in (HIGHER, LOWER)), key=lambda row: -abs(row["diff"])
        )
        if clear:
            top = clear[0]
            given = f" ({top['given']})" if pd.notna(top["given"]) else ""
            yield (
                f"The largest clear effect on {name} is of {top['key']}, "
                f"from {top['from']} to {top['to']}{given}: "
                f"{top['diff']:+{form}}, with a 95% interval of {top['low']:{form}} to {top['high']:{form}} "
                f"(corrected p: {p_text(top['p_holm'])}{_caveats(top, metric)})."
            )
        elif own:
            yield f"No swept key has a clear effect on {name}, which does not show that none has one."


def _caveats(row: Row, metric: str) -> str:
    caveats = row.get(f"{metric}_caveats", row["caveats"])
    return f"; {caveats}" if pd.notna(caveats) else ""


def _some(names: Sequence[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")

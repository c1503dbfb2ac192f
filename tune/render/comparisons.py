"""The comparisons as people read them."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import pandas as pd

from seqml.protocols.metrics import FASTEST_TAU, MEASURABLE_LENGTHS
from tune.analysis.baseline import verdict_column
from tune.analysis.cell_results import CellResults
from tune.analysis.decay import RESAMPLES
from tune.analysis.frames import Row
from tune.analysis.power import CHANCE, SEEDS
from tune.analysis.primary import metric_of
from tune.analysis.published import CREDITS, REASONS, reasons_in, reasons_text
from tune.analysis.statistics import HIGHER, LATER_COLUMNS, LEAST_SEEDS, LEVEL, LOWER, UNCLEAR
from tune.analysis.sweep_results import SweepResults
from tune.records.metrics import Metric, get_metric, without_costs
from tune.records.wording import count, label, p_text, printable, spread, tau_text
from tune.render.table import Table, from_columns

TEST = (
    "Paired t-test over n seeds. The interval is not corrected; p is, and decides the verdict at 0.05, "
    f"given {LEAST_SEEDS} seeds or more."
)
NEEDED = (
    f"A new run with “n needed” fresh seeds has about an {CHANCE:.0%} chance of a verdict. That is a rough "
    "guess, and too hopeful if the difference is luck or was picked for its size."
)


def beside_summary(sweep: SweepResults) -> list[Table]:
    return [*primary(sweep), *differences(sweep), *published(sweep)]


def primary_rows(sweep: SweepResults) -> list[Row]:
    """Return the primary comparisons. Like all rows here, each has its `Metric` in place of the name."""
    pairs = zip(sweep.primary.to_dict("records"), sweep.manifest.primary, strict=True)
    return [row | {"metric": metric_of(entry, sweep.cells)} for row, entry in pairs]


def primary(sweep: SweepResults) -> Iterator[Table]:
    if rows := primary_rows(sweep):
        pooled = any(row["pairs"] > 1 for row in rows)
        columns = [
            _text_column(rows, "cells"),
            _text_column(rows, "against"),
            ("metric", "l", [row["metric"].heading for row in rows]),
            _number_column(rows, "pairs", lambda row: str(row["pairs"]) if pooled else ""),
            *_test(rows),
        ]
        family = f"p is Holm-corrected within the {count(len(rows), 'primary comparison')} alone."
        yield from_columns("Primary comparisons", columns, _caption(sweep, rows, family))


def differences(sweep: SweepResults) -> Iterator[Table]:
    if "baseline" not in sweep.summary:
        return
    several = sweep.summary["baseline"].nunique() > 1
    shown = without_costs(sweep.shown)
    for metric in shown:
        rows = [
            _difference(cell, row, metric, first=metric == next(filter(cell.has, shown)))
            for cell, row in zip(sweep.cells, sweep.rows, strict=True)
            if cell.has(metric)
        ]
        if rows := [row for row in rows if _text(row["verdict"]) not in ("", "baseline")]:
            columns = [_text_column(rows, "cell", "name"), *_test(rows)]
            if several:
                columns.insert(1, _text_column(rows, "baseline"))
            title = f"{metric.heading} minus the baseline's ({label(None, sweep.manifest.baseline)})"
            caption = _caption(sweep, rows, _by_key(rows, "family"))
            if metric.name == "tau":
                caption.append("Each seed has its own fit.")
            if overruled := printable(", ".join(sweep.overlap.overruled)):
                caption.append(
                    f"The baseline is the first that a sweep names, in place of that of {overruled}."
                )
            yield from_columns(title, columns, caption)


def _difference(cell: CellResults, row: Row, metric: Metric, *, first: bool) -> Row:
    """Return a cell's row for one metric. Why a cell is not compared at all is shown in its first table."""
    parts = "diff", "low", "high", "p_holm", "verdict", *LATER_COLUMNS
    statistics = {part: row[f"{metric.name}_{part}"] for part in parts}
    if pd.isna(row[f"{cell.lead.name}_diff"]):
        statistics["verdict"] = row[verdict_column(cell)] if first else None
    caveats = row.get(f"{metric.name}_caveats", row["caveats"])
    return row | statistics | {"name": cell.name, "metric": metric, "n": row["paired_n"], "caveats": caveats}


def _by_key(rows: Sequence[Row], column: str) -> str:
    sizes = dict.fromkeys(
        f"{row['family_size']:,} of {_text(row[column])}" for row in rows if pd.notna(row["family_size"])
    )
    listed = f": {', '.join(sizes)}" if sizes else ""
    return f"p is Holm-corrected within the comparisons of one key on one metric{listed}."


def _caption(sweep: SweepResults, rows: Sequence[Row], family: str) -> list[str]:
    """Return a table's caption. `family` says what p is corrected for."""
    metrics = dict.fromkeys(row["metric"] for row in rows)
    margins = [
        f"±{margin:g} of {metric.heading}"
        for metric in metrics
        if (margin := sweep.manifest.margin_of(metric))
    ]
    equivalence = (
        f"“p equiv.” is of two one-sided tests that the difference lies within {' or '.join(margins)}, "
        "and is corrected likewise."
    )
    caption = [TEST, family]
    if any(pd.notna(row["p_equivalent"]) for row in rows):
        caption.append(equivalence)
    if any(_text(row["verdict"]) == UNCLEAR for row in rows):
        caption.append(NEEDED)
    return caption + [f"Lower {metric.heading} is better." for metric in metrics if metric.direction < 0]


def effects_add_nothing(sweep: SweepResults) -> bool:
    """Return whether the effects only repeat the summary.

    With one swept key, its effects are usually the differences from the baseline over again.
    """
    if "baseline" not in sweep.summary or sweep.effects["key"].nunique() != 1:
        return False
    effects = sweep.effects
    return all(
        sorted(effects["diff"][effects["metric"] == metric.name])
        == sorted(sweep.summary[f"{metric.name}_diff"].dropna())
        for metric in without_costs(sweep.shown)
    )


def effects(sweep: SweepResults) -> Iterator[Table]:
    rows = sweep.effects.to_dict("records")
    for metric in without_costs(sweep.shown):
        protocols = {cell.protocol for cell in sweep.cells if cell.has(metric)}
        having = [row for row in rows if row["metric"] == metric.name and row["protocol"] in protocols]
        if shown := [row | {"metric": metric} for row in _given_once(having)]:
            keys = ["key", "from", "to", "given"]
            if sweep.effects["protocol"].nunique() > 1:
                keys.insert(0, "protocol")
            columns = [
                *(_text_column(shown, key) for key in keys),
                _number_column(shown, "pairs", lambda row: str(row["pairs"])),
                _number_column(
                    shown, "range", lambda row: _range(row, "least", "most") if row["pairs"] > 1 else ""
                ),
                *_test(shown),
            ]
            caption = (
                "A difference is the mean over pairs of cells that are otherwise equal; the range is theirs."
            )
            if any(_text(row["given"]).startswith("but ") for row in shown):
                caption += " After “but” is what differs from the first row of that change."
            notes = _caption(sweep, shown, _by_key(shown, "key"))
            yield from_columns(f"Effects on {metric.heading}", columns, [caption, *notes])


def _given_once(rows: Sequence[Row]) -> Iterator[Row]:
    """Keep all that is given in a change's first row, and in the next ones only how they differ from it."""

    def settings(row: Row) -> list[str]:
        return re.split(r" (?=[\w.]+=)", _text(row["given"]))

    for _, (first, *rest) in groupby(rows, itemgetter("protocol", "key", "from", "to")):
        yield first
        for row in rest:
            new = [setting for setting in settings(row) if setting not in settings(first)]
            shorter = 0 < len(new) < len(settings(row)) == len(settings(first))
            yield row | {"given": " ".join(["but", *new])} if shorter else row


def orders(sweep: SweepResults) -> Iterator[Table]:
    every = [row | {"metric": get_metric(row["metric"])} for row in sweep.orders.to_dict("records")]
    if rows := [row for row in every if row["metric"] in sweep.shown]:
        columns = [
            _text_column(rows, "cells"),
            ("metric", "l", [row["metric"].heading for row in rows]),
            _number_column(rows, "orders", lambda row: str(row["orders"])),
            _number_column(rows, "mean", lambda row: spread(row["mean"], row["std"], _form(row))),
            _number_column(rows, "range", lambda row: _range(row, "least", "most")),
            _number_column(rows, "seed spread", lambda row: spread(row["seed_std"], form=_form(row))),
            _text_column(rows, "worst order", "worst_order"),
            _text_column(rows, "caveats"),
        ]
        caption = (
            "Mean ± sample standard deviation of the orders' means. The seed spread is the standard "
            "deviation over seeds within an order."
        )
        yield from_columns("Spread across domain orders", columns, [caption])


def decay(sweep: SweepResults, rows: Sequence[Row]) -> Iterator[Table]:
    def taus(row: Row) -> str:
        slowest = MEASURABLE_LENGTHS * sweep.cells[row["cell"]].settings["eval_length"]
        ends = [row.get("tau_low", math.nan), row.get("tau_high", math.nan)]
        if any(map(math.isnan, ends)):
            return ""
        bounds = {0: FASTEST_TAU, math.inf: slowest}
        return "[{}, {}]".format(
            *(tau_text(None, bounds[end]) if end in bounds else f"{end:.2f}" for end in ends)
        )

    if rows:
        columns = [
            _text_column(rows, "cell", "name"),
            _number_column(rows, "tau", lambda row: tau_text(row["tau"], row["tau_bound"])),
            _number_column(rows, "95% interval", taus),
            _number_column(rows, "amplitude", lambda row: spread(row["tau_amplitude"], math.nan)),
            _number_column(rows, "95% interval", lambda row: _range(row, "amplitude_low", "amplitude_high")),
            _number_column(rows, "fit error", lambda row: spread(row["tau_rmse"], math.nan)),
            _number_column(rows, "n", lambda row: str(row["n"])),
        ]
        caption = (
            "tau is in tasks; the amplitude above chance and the root-mean-square error are in points. "
            f"Intervals come from {RESAMPLES:,} resamples of seeds and sequences; few seeds make them narrow."
        )
        if any(pd.isna(row["tau"]) and pd.isna(row["tau_bound"]) for row in rows):
            caption += " A curve has no tau if it is no decay, stays at chance, or has fewer than 3 tasks."
        yield from_columns("Decay fits", columns, [caption])


def published(sweep: SweepResults) -> Iterator[Table]:
    rows: list[Row] = [
        row | {"name": cell.name, "credit": CREDITS[cell.settings.get("inner")]}
        for cell, row in zip(sweep.cells, sweep.rows, strict=True)
        if pd.notna(row.get("published_acc"))
    ]
    names = [metric.name for metric in sweep.shown if metric.built_in and metric.name in ("acc", "bwt")]
    names = [name for name in names if any(pd.notna(row[f"published_{name}"]) for row in rows)]
    if not names:
        return
    reasons = [reasons_in(_text(row["incomparable"])) for row in rows]
    columns = [_text_column(rows, "cell", "name")]
    for name in names:
        ours = [spread(row[f"{name}_mean"], row[f"{name}_std"]) for row in rows]
        theirs = [spread(row[f"published_{name}"], row[f"published_{name}_std"]) for row in rows]
        columns += [(get_metric(name).heading, "r", ours), ("published", "r", theirs)]
    columns += [
        _number_column(rows, "table", lambda row: _text(row["published_table"])),
        ("comparable", "l", [f"no: {', '.join(by_kind)}" if by_kind else "yes" for by_kind in reasons]),
    ]
    details = reasons_text(
        {kind: [key for by_kind in reasons for key in by_kind.get(kind, ())] for kind in REASONS}
    )
    caption = [f"Published figures: {'; '.join(dict.fromkeys(row['credit'] for row in rows))}."]
    if details:
        caption.append(f"What differs from the paper, in one cell or more: {details}.")
    yield from_columns("Beside the published figures", columns, caption)


def _test(rows: Sequence[Row]) -> list[tuple[str, str, list[str]]]:
    return [
        _number_column(
            rows, "difference", lambda row: "" if pd.isna(row["diff"]) else f"{row['diff']:+z{_form(row)}}"
        ),
        _number_column(rows, "95% interval", lambda row: _range(row, "low", "high")),
        _number_column(rows, "p", lambda row: p_text(row["p_holm"])),
        _number_column(rows, "p equiv.", lambda row: p_text(row["p_equivalent"])),
        _number_column(rows, "n", lambda row: _text(row["n"])),
        ("verdict", "l", [verdict_text(row) for row in rows]),
        _number_column(rows, "n needed", needed_text),
        _text_column(rows, "caveats"),
    ]


def verdict_text(row: Row) -> str:
    """Word the verdict. A difference can be clear and yet smaller than the margin."""
    small = _text(row["verdict"]) in (HIGHER, LOWER) and row["p_equivalent"] < LEVEL
    return _text(row["verdict"]) + (", within margin" if small else "")


def needed_text(row: Row) -> str:
    if _text(row["verdict"]) != UNCLEAR:
        return ""
    return _text(row["seeds_needed"]) or f"> {SEEDS[-1]}"


def _text_column(rows: Sequence[Row], heading: str, column: str | None = None) -> tuple[str, str, list[str]]:
    return heading, "l", [_text(row[column or heading]) for row in rows]


def _number_column(
    rows: Sequence[Row], heading: str, text: Callable[[Row], str]
) -> tuple[str, str, list[str]]:
    return heading, "r", [text(row) for row in rows]


def _range(row: Row, low: str, high: str) -> str:
    return "" if pd.isna(row.get(low)) else f"[{row[low]:z{_form(row)}}, {row[high]:z{_form(row)}}]"


def _form(row: Row) -> str:
    return row["metric"].form if "metric" in row else ".2f"


def _text(value: Any) -> str:
    return "" if pd.isna(value) else printable(str(value))

"""The comparisons as people read them."""

import math
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import pandas as pd

from seqml.protocols.metrics import FASTEST_TAU, MEASURABLE_LENGTHS
from tune.analysis.baseline import verdict_column
from tune.analysis.cell_results import CellResults
from tune.analysis.decay import RESAMPLES
from tune.analysis.frames import Row
from tune.analysis.pivot import Pivot, Score
from tune.analysis.power import CHANCE, SEEDS
from tune.analysis.primary import UNDEFINED, metric_of
from tune.analysis.published import CREDITS, REASONS, reasons_in, reasons_text
from tune.analysis.statistics import HIGHER, LATER_COLUMNS, LEAST_SEEDS, LEVEL, LOWER, UNCLEAR
from tune.analysis.sweep_results import SweepResults
from tune.records.manifest import PrimaryEntry
from tune.records.metrics import Metric, get_metric, without_costs
from tune.records.wording import count, p_text, printable, spread, tau_text
from tune.render.heads import column_heads
from tune.render.table import Table, from_columns

TEST = (
    "Paired t-test over n seeds. The interval is not corrected; p is, and decides the verdict at 0.05, "
    f"given {LEAST_SEEDS} seeds or more."
)
NEEDED = (
    f"A new run with “n needed” fresh seeds has about an {CHANCE:.0%} chance of a verdict. That is a rough "
    "guess, and too hopeful if the difference is luck or was picked for its size."
)


def primary_rows(sweep: SweepResults) -> list[Row]:
    """Return the primary comparisons. Like all rows here, each has its `Metric` in place of the name."""
    pairs = zip(sweep.primary.to_dict("records"), sweep.manifest.primary, strict=True)
    return [row | {"metric": metric_of(entry, sweep.cells), "compared": entry.pairs} for row, entry in pairs]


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


def against_baseline(sweep: SweepResults, pivot: Pivot, metric: Metric) -> dict[Score, Row]:
    """Return the test of each score against its baseline, those of the means first.

    One difference has one test, so one that is named as `primary` has the verdict of that table.
    """
    if not sweep.manifest.baseline or metric.cost:
        return {}
    columns, tests = pivot.scores(metric), {}
    if pivot.has_mean and metric.name != "tau":
        entries = {
            score: entry for score in filter(None, columns[-1]) if (entry := _mean_entry(sweep, score))
        }
        rows = sweep.tested([*entries.values()]).to_dict("records")
        for (score, entry), row in zip(entries.items(), rows, strict=True):
            tests[score] = row | {"family": "the mean", "compared": entry.pairs, "column": -1}
    for number, column in enumerate(columns[: len(pivot.columns)]):
        for score in filter(None, column):
            if (cell := score.cells[0]).has(metric) and cell in sweep.partners:
                pairs = [(cell.number, other.number) for other in sweep.partners[cell]]
                tests[score] = _difference(sweep, cell, metric) | {"compared": pairs, "column": number}
    named = dict(zip(map(_subject, primary_rows(sweep)), sweep.primary["verdict"], strict=True))
    for score, row in tests.items():
        row |= {"name": score.row.name, "metric": metric}
        # Under one order, joint training has the pairs of its mean, but no difference.
        if pd.notna(row["diff"]) and (verdict := named.get(_subject(row))):
            signed = verdict in (HIGHER, LOWER)
            row |= {"primary": True, "verdict": (HIGHER if row["diff"] > 0 else LOWER) if signed else verdict}
    return tests


def _mean_entry(sweep: SweepResults, score: Score) -> PrimaryEntry | None:
    """Pair each of a row's cells with its baseline. Joint training meets that of each order in turn."""
    pairs = []
    for cell in dict.fromkeys(score.cells):
        baselines, places = sweep.partners.get(cell, []), score.cells.count(cell)
        if not cell.has(score.metric) or len(baselines) not in (1, places):
            return None
        pairs += [(cell.number, other.number) for other in baselines] * (places // len(baselines))
    return PrimaryEntry(cells="", against="", metric=score.metric.name, pairs=pairs)


def _difference(sweep: SweepResults, cell: CellResults, metric: Metric) -> Row:
    """Return a cell's row for one metric. Why a cell is not compared at all is shown in its first table."""
    row, parts = sweep.rows[cell.number], ("diff", "low", "high", "p_holm", "verdict", *LATER_COLUMNS)
    statistics = {part: row[f"{metric.name}_{part}"] for part in parts}
    if pd.isna(row[f"{cell.lead.name}_diff"]):
        first = next(filter(cell.has, without_costs(sweep.shown)), metric)
        statistics["verdict"] = row[verdict_column(cell)] if metric == first else None
    caveats = row.get(f"{metric.name}_caveats", row["caveats"])
    shared = {"baseline": row["baseline"], "family": row["family"], "n": row["paired_n"], "caveats": caveats}
    return statistics | shared | {"verdict": _text(statistics["verdict"])}


def _subject(row: Row) -> Hashable:
    """Return what a row tests, whichever way round."""
    return row["metric"], frozenset(map(frozenset, row["compared"]))


def difference_rows(sweep: SweepResults, metric: Metric) -> Iterator[Row]:
    """Yield the rows of the metric's table of differences from the baseline."""
    for pivot in sweep.pivots:
        heads = column_heads(pivot, sweep.names)[0]
        for score, row in against_baseline(sweep, pivot, metric).items():
            # Joint training has a baseline in each order, and only its mean is tested.
            spans = row["column"] >= 0 and score.row.cells.count(score.cells[0]) > 1
            if row["verdict"] not in ("", UNDEFINED) and "primary" not in row and not spans:
                overall = row["column"] < 0 or not pivot.has_mean
                against = None if pivot.key else row["baseline"]
                yield row | {"head": heads[row["column"]], "overall": overall, "baseline": against}


def differences(sweep: SweepResults) -> Iterator[Table]:
    for metric in without_costs(sweep.shown):
        if rows := list(difference_rows(sweep, metric)):
            columns = [_text_column(rows, "cell", "name"), _text_column(rows, "on", "head"), *_test(rows)]
            if sweep.summary["baseline"].nunique() > 1:
                columns.insert(1, _text_column(rows, "baseline"))
            title = (
                f"{metric.heading} minus the baseline's ({sweep.names.label(None, sweep.manifest.baseline)})"
            )
            caption = _caption(sweep, rows, _by_key(rows, "family"))
            if metric.name == "tau":
                caption.append("Each seed has its own fit.")
            if overruled := printable(", ".join(sweep.overlap.overruled)):
                caption.append(
                    f"The baseline is the first that a sweep names, in place of that of {overruled}."
                )
            yield from_columns(title, columns, caption)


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


def effects(sweep: SweepResults, *, beside_summary: bool = False) -> Iterator[Table]:
    """Yield each metric's effects. Beside the summary, those that its comparisons test are left out."""
    every = list(zip(sweep.effects.to_dict("records"), sweep.effect_rows, strict=True))
    for metric in without_costs(sweep.shown):
        protocols = {cell.protocol for cell in sweep.cells if cell.has(metric)}
        rows = [
            row | {"metric": metric, "compared": source["compared"]}
            for row, source in every
            if row["metric"] == metric.name and row["protocol"] in protocols
        ]
        if beside_summary:
            tested = {*map(_subject, [*primary_rows(sweep), *difference_rows(sweep, metric)])}
            rows = [row for row in rows if _subject(row) not in tested]
        if shown := list(_given_once(rows)):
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

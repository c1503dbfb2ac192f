"""What a reader should know first, in sentences. None depends on the order of the sweep file."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import stdev

import pandas as pd

from tune.analysis.baseline import BASELINE_INCOMPLETE, verdict_column
from tune.analysis.cell_results import caveats
from tune.analysis.contrasts import MOST_VALUES, Contrast, Contrasts
from tune.analysis.frames import Row
from tune.analysis.leaders import Contender, Ranking, rankings
from tune.analysis.statistics import (
    CONSTANT,
    EQUIVALENT,
    FEW_SEEDS,
    HIGHER,
    LEAST_SEEDS,
    LOWER,
    UNCLEAR,
    Difference,
    rounded,
    tied,
)
from tune.analysis.sweep_results import SweepResults
from tune.records.metrics import Metric, without_costs
from tune.records.wording import count, label, p_text, printable, show, spread
from tune.render.comparisons import needed_text, primary_rows, verdict_text

MOST_NAMED, MOST_SENTENCES = 5, 12
EQUAL = "equal on every seed"


def findings(sweep: SweepResults) -> Iterator[str]:
    yield from _at_most([_primary(row) for row in primary_rows(sweep)], "primary comparison")
    yield from _at_most([_leader(ranking) for ranking in rankings(sweep.cells)], "problem")
    yield from _at_most(sorted(_choices(sweep)), "searched cell")
    yield from _against_baseline(sweep)
    yield from _effects(sweep)
    yield from _orders(sweep)


def cautions(sweep: SweepResults) -> Iterator[str]:
    cells = sweep.cells
    if short := sorted(cell.name for cell in cells if not cell.complete):
        share = f"{len(short):,} of {count(len(cells), 'cell')}"
        yield f"Incomplete, and so neither ranked nor compared: {share} ({_first_names(short)})."
    if few := [len(cell.done) for cell in cells if cell.complete and len(cell.done) < LEAST_SEEDS]:
        yield f"With {count(min(few), 'seed')} there are too few to tell a difference from chance."
    searches = sweep.histories.items()
    if reused := sorted(
        cells[n].name for n, history in searches if cells[n].done and not history.search.final_seeds
    ):
        yield (
            f"Without final_seeds, a search is reported on the seeds that chose its point, which can flatter "
            f"its figures: {_first_names(reused)}."
        )
    notes = {note for row in sweep.rows if pd.notna(row["notes"]) for note in row["notes"].split("; ")}
    for note in sorted(notes):
        if note.startswith(("mixed ", "damaged", "data subset", "search changes")):
            yield f"{note[0].upper()}{note[1:]}."
    for name, entry in sorted(sweep.manifest.data.items()):
        yield from (printable(f"Data set {name}: {caution}.") for caution in entry.cautions)
    names = {name for c in cells for name in (c.settings.get("dataset", ""), *c.settings.get("domains", ()))}
    if any(name.startswith("synthetic-") for name in names):
        yield "Some of the data is generated, and its figures say nothing about real images."
    if "incomparable" in sweep.summary and (unlike := sweep.summary["incomparable"].count()):
        yield f"The published figures cannot be compared with {count(unlike, 'cell')}, whose settings differ."


def _primary(row: Row) -> str:
    metric = row["metric"]
    opening = printable(f"Primary comparison, {row['cells']} against {row['against']} in {metric.heading}")
    if pd.isna(row["diff"]):
        return f"{opening}: {row['verdict']}."
    details = [row["caveats"]] if pd.notna(row["caveats"]) else []
    if pd.notna(row["p_holm"]) and row["n"] >= LEAST_SEEDS:
        size = row["family_size"]
        corrected = f", corrected for {size} primary comparisons" if size > 1 else ""
        details.insert(0, _p(row["p_holm"]) + corrected)
    brackets = f" ({'; '.join(details)})" if details else ""
    advice = f" A new run would need roughly {needed_text(row)} seeds." if row["verdict"] == UNCLEAR else ""
    return f"{opening}: {row['diff']:+z{metric.form}}{brackets}, {verdict_text(row)}.{advice}"


def _p(p: float) -> str:
    return f"p {'' if p < 0.001 else '= '}{p_text(p)}"


def _leader(ranking: Ranking) -> str:
    (top, *level), metric = ranking.first, ranking.metric
    where = f"On the problem with {ranking.problem}: " if ranking.problem else ""
    over = f", averaged over {ranking.orders} domain orders," if ranking.orders > 1 else ""
    if ranking.size == 1:
        return f"{where}{metric.heading}{over} is {_mean(top, metric)} for {top.name}."
    among = count(ranking.size, "configuration" if over else "cell")
    opening = f"{where}The {metric.best} mean {metric.heading} of {among}{over} is"
    if level:
        same = all(
            contender.scores.keys() == top.scores.keys()
            and all(tied(score, top.scores[seed]) for seed, score in contender.scores.items())
            for contender in level
        )
        names = _first_names([contender.name for contender in ranking.first])
        equal = f", which are {EQUAL}" if same else ""
        return f"{opening} {top.mean:{metric.form}}, a tie between {names}{equal}."
    second, lead = ranking.rest[0], ranking.leads[0]
    opening += f" {_mean(top, metric)}, for {top.name}. Next is {second.name}, with {_mean(second, metric)}"
    if others := sum(tied(contender.mean, second.mean) for contender in ranking.rest[1:]):
        opening += f" (tied with {others:,} more)"
    if lead is None:
        return f"{opening}. They have no seed in common, so the lead is not tested."
    same_seeds = top.scores.keys() == second.scores.keys()
    shared = "" if same_seeds else f" on the {count(lead.n, 'seed')} that they share"
    test = _test(lead, metric.form, ranking.pairs, caveats([top.cells + second.cells]))
    gap, better = ("lead", HIGHER) if metric.direction > 0 else ("difference", LOWER)
    text = f"{opening}. The {gap}{shared} is {test}."
    if len(ranking.rest) > 1 and ranking.beaten:
        text += f" The leader is clearly {better} than {ranking.beaten:,} of the other {len(ranking.rest):,}."
    return text


def _mean(contender: Contender, metric: Metric) -> str:
    scores = contender.scores.values()
    return spread(contender.mean, stdev(scores) if len(scores) > 1 else math.nan, metric.form)


def _test(difference: Difference, form: str, family: int, but: str | None) -> str:
    """Return a picked difference, with its interval and its verdict."""
    details = []
    if difference.p_holm is not None and difference.n >= LEAST_SEEDS:
        interval = f"{difference.low:z{form}} to {difference.high:z{form}}"
        picked = f", both corrected for picking from {count(family, 'comparison')}" if family > 1 else ""
        details.append(f"95% interval {interval} and {_p(difference.p_holm)}{picked}")
    details += filter(None, [but])
    verdict = {
        HIGHER: "clearly above zero",
        LOWER: "clearly below zero",
        UNCLEAR: "the test cannot tell it from chance",
        FEW_SEEDS: "there are too few seeds to tell it from chance",
        CONSTANT: "it is the same on every seed, which leaves no spread to test",
    }[difference.verdict]
    brackets = f" ({'; '.join(details)})" if details else ""
    return f"{difference.diff:+z{form}}{brackets}: {verdict}"


def _choices(sweep: SweepResults) -> Iterator[str]:
    for number, history in sweep.searches.items():
        opening = f"The search for {sweep.search_name(number)}"
        if history.chosen is None:
            steps = " at its full steps" if history.search.rungs else ""
            yield f"{opening} has no point with a score{steps}."
            continue
        point = history.points[history.chosen]
        values = label(None, {key: point.settings.get(key) for key in sorted(point.values)})
        verb = "chose" if history.finished else "is not finished, and so far favours"
        among = f"{count(history.ended, 'point')} by {printable(history.search.maximize[0])}"
        if history.search.rungs:
            among += ", with halving"
        yield f"{opening} {verb} {values}, the best of {among}."


def _against_baseline(sweep: SweepResults) -> Iterator[str]:
    if "baseline" not in sweep.summary:
        return
    baseline = label(None, dict(sorted(sweep.manifest.baseline.items())))
    apart = ", corrected for each key apart" if sweep.summary["family"].nunique() > 1 else ""
    pairs = list(zip(sweep.cells, sweep.rows, strict=True))
    if stranded := [
        row["baseline"] for cell, row in pairs if row.get(verdict_column(cell)) == BASELINE_INCOMPLETE
    ]:
        yield (
            f"The baseline is incomplete ({_first_names(sorted({*stranded}))}), which leaves "
            f"{count(len(stranded), 'complete cell')} without a comparison."
        )
    for metric in without_costs(sweep.shown):
        name = metric.name
        rows = [
            (_verdict(row, name), cell.name, row[f"{name}_diff"], _caveats(row, name))
            for cell, row in pairs
            if cell.has(metric) and pd.notna(row[f"{name}_diff"])
        ]
        rows.sort(key=lambda row: (-rounded(abs(row[2])), row[1]))
        parts = [
            f"{verdict} for {_first_names(named)}"
            for verdict, wanted in ((HIGHER, HIGHER), (LOWER, LOWER), ("no spread to test", CONSTANT))
            if (
                named := [
                    f"{c} ({diff:+{metric.form}}{but})" for actual, c, diff, but in rows if actual == wanted
                ]
            )
        ]
        counts = Counter(verdict for verdict, *_ in rows)
        parts += [
            f"{kind} for {count(counts[kind], 'cell')}"
            for kind in (EQUAL, EQUIVALENT, UNCLEAR, FEW_SEEDS)
            if counts[kind]
        ]
        if parts:
            yield f"{metric.heading} against the baseline ({baseline}){apart}: {'; '.join(parts)}."


def _verdict(row: Row, metric: str) -> str:
    verdict: str = row[f"{metric}_verdict"]
    return EQUAL if verdict == CONSTANT and tied(row[f"{metric}_diff"], 0) else verdict


def _caveats(row: Row, metric: str) -> str:
    text = row.get(f"{metric}_caveats", row["caveats"])
    return f"; {text}" if pd.notna(text) else ""


def _effects(sweep: SweepResults) -> Iterator[str]:
    contrasts = Contrasts(sweep.cells)
    compared = "baseline" in sweep.summary and sweep.summary["paired_n"].count()
    if not contrasts.changes or (compared and len(contrasts.keys) == 1):
        return
    for metric in without_costs(sweep.shown):
        measured = contrasts.of(metric)
        if enough := [contrast for contrast in measured if contrast.difference.n >= LEAST_SEEDS]:
            yield _effect(enough, metric, len(measured))
    if keys := sorted(contrasts.keys - contrasts.measured):
        yield f"No effect is measured for {_first_names(keys)}: no two complete cells differ in that alone."
    if keys := sorted(contrasts.thinned):
        yield f"For {_first_names(keys)}, these effects are between {MOST_VALUES} evenly spaced values only."


def _effect(contrasts: Sequence[Contrast], metric: Metric, family: int) -> str:
    def told(contrast: Contrast) -> str:
        change = contrast.change
        given = f" ({label(None, dict(change.given))})" if change.given else ""
        test = _test(contrast.difference, metric.form, family, caveats(contrast.pairs, metric.name))
        return printable(f"{change.key} from {show(change.old)} to {show(change.new)}{given}, at {test}")

    name, largest = metric.heading, contrasts[0]
    if all(
        contrast.difference.verdict == CONSTANT and tied(contrast.difference.diff, 0)
        for contrast in contrasts
    ):
        return f"No measured change has an effect on {name}: each is zero on every seed."
    clear = next((contrast for contrast in contrasts if contrast.difference.verdict in (HIGHER, LOWER)), None)
    if clear is None:
        return (
            f"The tests confirm no effect on {name}, which does not show that there is none. "
            f"The largest difference is for {told(largest)}."
        )
    text = f"The largest clear effect on {name} is of {told(clear)}."
    if not tied(abs(clear.difference.diff), abs(largest.difference.diff)):
        text += f" A larger difference is for {told(largest)}."
    return text


def _orders(sweep: SweepResults) -> Iterator[str]:
    if rows := [row for row in sweep.orders.to_dict("records") if row["metric"] == "acc"]:
        row = min(rows, key=lambda row: (round(row["least"] - row["most"], 6), row["cells"]))
        if tied(row["least"], row["most"]):
            yield "Mean ACC is the same in every domain order."
            return
        yield (
            f"Across {row['orders']} domain orders, the mean ACC of {row['cells']} runs from "
            f"{row['least']:.2f} to {row['most']:.2f}."
            + (" No other range is wider." if len(rows) > 1 else "")
            + " Noise alone gives such a range some width, and this one is not tested."
        )


def _at_most(sentences: Sequence[str], noun: str) -> Iterator[str]:
    yield from sentences[:MOST_SENTENCES]
    if rest := sentences[MOST_SENTENCES:]:
        yield f"The summary has {count(len(rest), f'more {noun}')}."


def _first_names(names: Sequence[str]) -> str:
    if (more := len(names) - MOST_NAMED) > 0:
        return f"{', '.join(names[:MOST_NAMED])} and {more:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

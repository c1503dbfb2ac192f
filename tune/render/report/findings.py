"""What a reader should know first. Each sentence reads rows of the summary's tables, and tests nothing."""

from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from tune.analysis.baseline import BASELINE_INCOMPLETE, verdict_column
from tune.analysis.frames import Row
from tune.analysis.pivot import Pivot, Ranking, Score
from tune.analysis.statistics import EQUIVALENT, HIGHER, LEAST_SEEDS, LOWER, UNCLEAR, rounded
from tune.analysis.sweep_results import SweepResults
from tune.records.manifest import PROBLEM_KEYS
from tune.records.metrics import Metric, without_costs
from tune.records.wording import count, p_text, printable, spread
from tune.render.comparisons import difference_rows, primary_rows, verdict_text

MOST_NAMED, MOST_SENTENCES = 5, 12


def findings(sweep: SweepResults) -> Iterator[str]:
    yield from _at_most([_primary(row) for row in primary_rows(sweep)], "primary comparison")
    yield from _at_most(sorted(_leaders(sweep)), "problem")
    yield from _at_most(sorted(_choices(sweep)), "searched cell")
    for metric in without_costs(sweep.shown):
        yield from _against_baseline(sweep, metric)


def cautions(sweep: SweepResults) -> Iterator[str]:
    cells = sweep.cells
    if short := sorted(cell.name for cell in cells if not cell.complete):
        share = f"{len(short):,} of {count(len(cells), 'cell')}"
        yield f"Incomplete, and so neither ranked nor compared: {share} ({_first_names(short)})."
    rows = zip(cells, sweep.rows, strict=True)
    if bare := [
        row["baseline"] for cell, row in rows if str(row.get(verdict_column(cell))) == BASELINE_INCOMPLETE
    ]:
        yield (
            f"The baseline is incomplete ({_first_names(sorted({*bare}))}), which leaves "
            f"{count(len(bare), 'complete cell')} without a comparison."
        )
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
    opening = printable(
        f"Primary comparison, {row['cells']} against {row['against']} in {row['metric'].heading}"
    )
    if pd.isna(row["diff"]):
        return f"{opening}: {row['verdict']}."
    return f"{opening}: {verdict_text(row)} ({_evidence(row)})."


def _evidence(row: Row) -> str:
    """Return a row's difference and its corrected p, as its table writes them."""
    text = f"{row['diff']:+z{row['metric'].form}}"
    if pd.notna(p := row["p_holm"]) and row["n"] >= LEAST_SEEDS:
        text += f", p {'' if p < 0.001 else '= '}{p_text(p)}"
    return f"{text}; {row['caveats']}" if pd.notna(row["caveats"]) else text


def _leaders(sweep: SweepResults) -> Iterator[str]:
    """Name each problem's leader, after the settings that tell it from its protocol's other problems."""
    for pivot in sweep.pivots:
        rankings = pivot.rankings(pivot.lead)
        problems = [ranking.rivals[0].cells[0].problem for ranking in rankings]
        columns = zip(PROBLEM_KEYS, *problems, strict=True)
        varying = {key for key, *values in columns if len({*values} - {None}) > 1} - {pivot.key}
        varying |= {"protocol"} if sweep.pivots[1:] else set()
        for ranking, problem in zip(rankings, problems, strict=True):
            keys = {
                key: " + ".join(map(sweep.names.value, value)) if isinstance(value, tuple) else value
                for key, value in zip(PROBLEM_KEYS, problem, strict=True)
                if key in varying
            }
            opening = f"With {text}, the" if (text := sweep.names.label(None, keys)) else "The"
            if ranking.ranked:
                yield f"{opening} {_leader(pivot, ranking)}"
            elif pivot.has_mean and any(cell.complete for score in ranking.rivals for cell in score.cells):
                yield f"{opening} table has no leader, since no row is complete in every column."


def _leader(pivot: Pivot, ranking: Ranking) -> str:
    """Return the sentence after its first "the"."""

    def number(score: Score) -> str:
        return spread(score.mean, score.std, score.metric.form)

    top, metric = ranking.ranked[0], pivot.lead
    sets = {tuple(sorted(value)) if isinstance(value, list) else value for value in pivot.columns}
    noun = "orders" if len(sets) == 1 else "data sets" if pivot.key == "dataset" else "lists of domains"
    over = f" over the {len(pivot.columns)} {noun}" if pivot.has_mean else ""
    if len(ranking.ranked) == 1:
        return f"mean {metric.heading}{over} is {number(top)} for {top.row.name}."
    opening = f"{metric.best} mean {metric.heading}{over} is"
    if ranking.best[1:]:
        tie = _first_names(sorted(score.row.name for score in ranking.best))
        return f"{opening} {top.mean:z{metric.form}}, a tie between {tie}."
    second = ranking.ranked[1]
    return f"{opening} {number(top)}, for {top.row.name}. Next is {second.row.name}, with {number(second)}."


def _choices(sweep: SweepResults) -> Iterator[str]:
    for number, history in sweep.searches.items():
        opening = f"The search for {sweep.search_name(number)}"
        if history.chosen is None:
            steps = " at its full steps" if history.search.rungs else ""
            yield f"{opening} has no point with a score{steps}."
            continue
        point = history.points[history.chosen]
        values = sweep.names.label(None, {key: point.settings.get(key) for key in sorted(point.values)})
        verb = "chose" if history.finished else "is not finished, and so far favours"
        among = f"{count(history.ended, 'point')} by {printable(history.search.maximize[0])}"
        if history.search.rungs:
            among += ", with halving"
        yield f"{opening} {verb} {values}, the best of {among}."


def _against_baseline(sweep: SweepResults, metric: Metric) -> Iterator[str]:
    """Say what the table of differences confirms. Where it has means over the data, only they are told."""
    rows = [row for row in difference_rows(sweep, metric) if row["overall"]]
    baseline = sweep.names.label(None, dict(sorted(sweep.manifest.baseline.items())))
    heading = f"mean {metric.heading}" if any(row["head"] for row in rows) else metric.heading
    words = {HIGHER: "higher", LOWER: "lower", EQUIVALENT: "within the margin"}
    parts = [
        f"{word} for {_told(chosen)}"
        for verdict, word in words.items()
        if (chosen := [row for row in rows if row["verdict"] == verdict])
    ]
    sentences = [f"Against {baseline}, {heading} is {'; and '.join(parts)}."] if parts else []
    if unclear := sorted(row["name"] for row in rows if row["verdict"] == UNCLEAR):
        what = "it differs" if parts else f"{heading} differs from that of {baseline}"
        sentences.append(f"For {_first_names(unclear)}, the test cannot tell whether {what}.")
    if sentences:
        yield " ".join(sentences)


def _told(rows: Iterable[Row]) -> str:
    """Name the rows with their evidence, the largest difference first."""
    ranked = sorted(rows, key=lambda row: (-rounded(abs(row["diff"])), row["name"]))
    return _first_names([f"{row['name']} ({_evidence(row)})" for row in ranked])


def _at_most(sentences: Sequence[str], noun: str) -> Iterator[str]:
    yield from sentences[:MOST_SENTENCES]
    if rest := sentences[MOST_SENTENCES:]:
        yield f"The summary has {count(len(rest), f'more {noun}')}."


def _first_names(names: Sequence[str]) -> str:
    if (more := len(names) - MOST_NAMED) > 0:
        return f"{', '.join(names[:MOST_NAMED])} and {more:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))

"""Puts the page together. It holds no script and asks for no other file."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import seqml
from tune.analysis.decay import decays
from tune.analysis.pivot import Pivot
from tune.analysis.sweep_results import SweepResults
from tune.records.wording import count, duration
from tune.render import comparisons
from tune.render.points import point_tables
from tune.render.report.commands import repeat_command, table_command
from tune.render.report.figures import SavedFigure
from tune.render.report.figures.series import best_cells
from tune.render.report.findings import cautions, findings
from tune.render.report.provenance import OWN_CODE, failures, provenance, recorded
from tune.render.summary import summary_tables
from tune.render.table import Table
from tune.render.templates import fill

MOST_ROWS, MOST_FITS, MOST_SEARCHES, MOST_POINTS = 200, 50, 12, 10


def render(sweep: SweepResults, figures: Sequence[SavedFigure], sweep_file: str) -> str:
    facts = recorded(sweep)
    statuses = sweep.trials["status"].value_counts()
    return fill(
        "render/report/page.html",
        name=sweep.folder.path.name,
        cells=count(len(sweep.summary), "cell"),
        trials=count(len(sweep.trials), "trial"),
        statuses=", ".join(f"{number:,} {status}" for status, number in statuses.items()),
        unfinished="pending" in statuses,
        spent=duration(sweep.trials["seconds"].sum()),
        made=time.strftime("%Y-%m-%d %H:%M %Z"),
        version=seqml.__version__,
        findings=list(findings(sweep)),
        cautions=list(cautions(sweep)),
        metrics=sweep.metrics,
        tables=list(_tables(sweep)),
        figures=figures,
        failures=failures(sweep),
        provenance=provenance(facts),
        sweep_file=sweep_file,
        repeat=repeat_command(sweep, facts.get(OWN_CODE, ())),
    )


def _tables(sweep: SweepResults) -> Iterator[tuple[Table, str | None]]:
    """Yield each table with the command that prints the whole of it, if the page leaves some out."""

    def cut(
        tables: Iterable[Table], *options: str, rows: int = MOST_ROWS, more: str = ""
    ) -> Iterator[tuple[Table, str | None]]:
        for table in tables:
            if more or len(table.rows) > rows:
                first = table.first(rows)
                caption = [*first.caption, *filter(None, [more]), "This command prints them all:"]
                yield replace(first, caption=caption), table_command(sweep, *options)
            else:
                yield table, None

    fitted, unfitted = best_cells([cell for cell in sweep.cells if cell.fits_decay], MOST_FITS)
    fits = list(decays(sweep.store, fitted, sweep.rows))
    unshown = tuple(metric for metric in sweep.metrics if not metric.shown)
    flat = [Pivot(pivot.cells, None) for pivot in sweep.pivots]  # crossed, each metric would need a table
    further = summary_tables(replace(sweep, chosen=unshown, pivots=flat)) if unshown else ()
    searches = [table for table in point_tables(sweep) if table.rows]
    hidden = len(searches) - MOST_SEARCHES
    yield from cut(summary_tables(sweep))
    yield from cut(comparisons.primary(sweep))
    yield from cut(comparisons.differences(sweep))
    yield from cut((replace(t, title=f"Further metrics, {t.title}") for t in further), "--metrics", "all")
    yield from cut(comparisons.decay(sweep, fits), "--decay", more=unfitted.strip())
    yield from cut(comparisons.effects(sweep, beside_summary=True), "--effects")
    yield from cut(comparisons.orders(sweep), "--orders")
    yield from cut(comparisons.published(sweep))
    for number, table in enumerate(searches[:MOST_SEARCHES], start=1):
        more = f"The page leaves out the points of {count(hidden, 'more searched cell')}."
        yield from cut(
            [table],
            "--points",
            rows=MOST_POINTS,
            more=more if number == MOST_SEARCHES < len(searches) else "",
        )

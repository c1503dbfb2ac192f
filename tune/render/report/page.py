"""Puts the page together. It holds no script and asks for no other file."""

import time
from collections.abc import Sequence
from dataclasses import replace

import seqml
from tune.analysis.decay import decays
from tune.analysis.sweep_results import SweepResults
from tune.records.wording import count, duration
from tune.render import comparisons
from tune.render.blocks import point_blocks
from tune.render.paper_layout import plain_table, summary_tables
from tune.render.report.figures import Picture
from tune.render.report.figures.style import leading
from tune.render.report.findings import cautions, findings
from tune.render.report.provenance import failures, provenance
from tune.render.templates import fill

MOST_ROWS, MOST_FITS, MOST_SEARCHES, MOST_POINTS = 200, 50, 12, 10


def render(sweep: SweepResults, pictures: Sequence[Picture], sweep_file: str) -> str:
    fitted, _ = leading([cell for cell in sweep.cells if cell.protocol == "tasks"], MOST_FITS)
    further = replace(sweep, chosen=tuple(each for each in sweep.metrics if not each.shown))
    shown = [
        *summary_tables(sweep),
        *(replace(table, title=f"Further metrics, {table.title}") for table in summary_tables(further)),
        *comparisons.decay(sweep, list(decays(sweep.store, fitted, sweep.rows))),
        *comparisons.differences(sweep),
        *(() if comparisons.effects_add_nothing(sweep) else comparisons.effects(sweep)),
        *comparisons.orders(sweep),
        *comparisons.published(sweep),
    ]
    searches = [block for block in point_blocks(sweep) if block.lines][:MOST_SEARCHES]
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
        tables=[table.first(MOST_ROWS) for table in shown]
        + [plain_table(block).first(MOST_POINTS, "--points ") for block in searches],
        pictures=pictures,
        failures=failures(sweep),
        provenance=provenance(sweep),
        sweep_file=sweep_file,
    )

"""Puts the page together. It holds no script and asks for no other file."""

import time
from collections.abc import Sequence

import seqml
from tune.analysis import sheets
from tune.analysis.decay import decays
from tune.display import point_blocks
from tune.layout import plain_sheet, summary_sheets
from tune.report.figures import Picture
from tune.report.figures.style import leading
from tune.report.findings import cautions, findings
from tune.report.origins import failures, provenance
from tune.tables import Tables
from tune.templates import fill
from tune.text import count, duration

MOST_ROWS, MOST_FITS, MOST_SEARCHES, MOST_POINTS = 200, 50, 12, 10


def render(tables: Tables, pictures: Sequence[Picture], sweep_file: str) -> str:
    fitted, _ = leading([cell for cell in tables._outcomes if cell.protocol == "tasks"], MOST_FITS)
    shown = [
        *summary_sheets(tables),
        *sheets.decay(tables, list(decays(tables._store, fitted, tables._rows))),
        *sheets.differences(tables),
        *(() if sheets.effects_add_nothing(tables) else sheets.effects(tables)),
        *sheets.orders(tables),
        *sheets.published(tables),
    ]
    searches = [block for block in point_blocks(tables) if block.lines][:MOST_SEARCHES]
    statuses = tables.trials["status"].value_counts()
    return fill(
        "report/page.html",
        name=tables._folder.path.name,
        cells=count(len(tables.summary), "cell"),
        trials=count(len(tables.trials), "trial"),
        statuses=", ".join(f"{number:,} {status}" for status, number in statuses.items()),
        unfinished="pending" in statuses,
        spent=duration(tables.trials["seconds"].sum()),
        made=time.strftime("%Y-%m-%d %H:%M %Z"),
        version=seqml.__version__,
        findings=list(findings(tables)),
        cautions=list(cautions(tables)),
        sheets=[sheet.first(MOST_ROWS) for sheet in shown]
        + [plain_sheet(block).first(MOST_POINTS, "--points ") for block in searches],
        pictures=pictures,
        failures=failures(tables),
        provenance=provenance(tables),
        sweep_file=sweep_file,
    )

"""What `tune.sweep` and `tune.load` return, and how it shows itself in a notebook."""

import html
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from seqml.errors import InputError
from tune.analysis.curves import curves
from tune.analysis.sweep_results import SweepResults
from tune.render import exports
from tune.render.report.findings import cautions, findings
from tune.render.summary import paper_table
from tune.render.table import Table
from tune.render.templates import fill

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = ("latex", "md", "csv", "html")
MOST_ROWS = 100


class Tables:
    """A sweep's DataFrames. The comparisons are computed when they are first asked for."""

    def __init__(self, sweep: SweepResults) -> None:
        self.trials: pd.DataFrame = sweep.trials
        self.summary: pd.DataFrame = sweep.summary
        self.points: pd.DataFrame = sweep.points
        self._sweep = sweep

    def __repr__(self) -> str:
        return repr(self.summary)

    def _repr_html_(self) -> str:
        sentences = [*findings(self._sweep), *cautions(self._sweep)]
        tables = [table.first(MOST_ROWS) for table in exports.tables_of(self._sweep, "summary")]
        return fill("render/report/notebook.html", sentences=sentences, tables=tables)

    def table(
        self,
        rows: str | Iterable[str] | None = None,
        columns: str | None = None,
        *,
        metric: str | Iterable[str] | None = None,
        decimals: int | None = None,
        format: str | None = None,
    ) -> Any:
        """Return the paper's table: as a pandas Styler, or as text in the format latex, md, csv or html."""
        if format not in (None, *FORMATS):
            raise InputError(f"format must be one of {', '.join(FORMATS)}, not {format!r:.40}")
        if not isinstance(columns, str | None):
            raise InputError(f"columns must be one key, not {columns!r:.80}")
        sweep = self._sweep.with_metrics(_joined(metric))
        scores = paper_table(sweep, _joined(rows), columns, decimals)
        if format in (None, "html"):
            styler = _styler(scores.table())
            return styler.to_html() if format else styler
        return exports.export(sweep, "summary", str(format), scores).decode()

    def figure(self, name: str) -> "Figure":
        """Return one of the report's figures, such as "acc-against-cost", as a matplotlib Figure."""
        from tune.render.report.figures import draw

        return draw(self._sweep, name)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The training curves, with a row for each logged point of each trial that has ended."""
        return curves(self._sweep)

    @property
    def effects(self) -> pd.DataFrame:
        """What each swept key does to each metric, between cells that are otherwise equal."""
        return self._sweep.effects

    @property
    def primary(self) -> pd.DataFrame:
        """The comparisons that the sweep file names as its primary ones."""
        return self._sweep.primary

    @property
    def orders(self) -> pd.DataFrame:
        """Each method's spread across the orders of its domains."""
        return self._sweep.orders

    @property
    def decay(self) -> pd.DataFrame:
        """Each `tasks` cell's decay fit, with bootstrap intervals."""
        return self._sweep.decay

    @property
    def versions(self) -> pd.DataFrame:
        """The sweep's earlier versions, which `load` reads as NAME@N, and what changed in each."""
        return self._sweep.versions


def _joined(names: Any) -> str | None:
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return None if names is None else ",".join(map(str, names if several else [names]))


def _styler(table: Table) -> Any:
    texts = [[entry.text + entry.arrow for entry in row] for row in table.rows]
    frame = pd.DataFrame(texts, columns=table.full_headings)
    styles = [
        {"selector": f"td.row{row}.col{column}", "props": "font-weight: bold"}
        for row, entries in enumerate(table.rows)
        for column, entry in enumerate(entries)
        if entry.bold
    ]
    styles.append({"selector": "caption", "props": "caption-side: bottom; text-align: left"})
    return (
        frame.style.hide()
        .format(escape="html")
        .format_index(escape="html", axis="columns")
        .set_table_styles(styles)
        .set_table_attributes('class="tex2jax_ignore mathjax_ignore"')
        .set_caption(html.escape(" ".join([f"{table.title}.", *table.caption])))
    )

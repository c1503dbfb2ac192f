"""What the figures share. No series is told from another by its colour alone."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from tune.analysis.cell_results import CellResults
from tune.analysis.sweep_results import SweepResults
from tune.records.metrics import Metric
from tune.records.wording import printable
from tune.render.report.figures.lettering import FittedFigure, height, inches
from tune.render.report.figures.ticks import plain

SETTINGS = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "savefig.dpi": 160,
    "pdf.fonttype": 42,  # conferences refuse the default, Type 3
    "text.parse_math": False,  # a $ in a name is a $
}
WIDTH = 7.0
MOST_SERIES, MOST_NAMED = 24, 4
COLOURS = ("#000000", "#0072b2", "#d55e00", "#009e73", "#aa4499", "#b38600", "#5a9fcf")
MARKERS = "os^DvP<X>*ph"
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
AXIS = {"acc": "ACC (%)", "bwt": "BWT (points)", "tau": "tau (tasks)"}
AXIS |= {"fwt": "FWT (points)", "unseen_acc": "Unseen ACC (%)"}


@dataclass(frozen=True)
class ReportFigure:
    name: str
    title: str
    caption: str
    figure: FittedFigure


def axis_label(metric: Metric) -> str:
    return AXIS.get(metric.name, metric.name) if metric.built_in else metric.name


def series_style(number: int, **changes: Any) -> dict[str, Any]:
    """Return the style of a series. There are twelve shapes, filled and then hollow."""
    colour = COLOURS[number % len(COLOURS)]
    return {
        "color": colour,
        "marker": MARKERS[number % len(MARKERS)],
        "markerfacecolor": colour if number < len(MARKERS) else "white",
        "markersize": 5.5,
        "linestyle": DASHES[number % len(DASHES)],
        "linewidth": 1.2,
        **changes,
    }


def marker_spacing(number: int, length: int) -> tuple[int, int]:
    """Return `markevery` for a few markers on each curve, staggered so that they do not hide one another."""
    step = max(1, length // 6)
    return number % step, step


def panels(rows: int, columns: int, tall: float, **sharing: Any) -> tuple[FittedFigure, list[Axes]]:
    figure = FittedFigure(WIDTH, rows * tall)
    grid = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for axes in grid:
        plain(axes.xaxis)
        plain(axes.yaxis)
    return figure, grid


def add_titles(
    figure: FittedFigure, grid: Sequence[Axes], names: Sequence[str], columns: int, room: float
) -> None:
    """Give each panel a title, `room` inches wide. The panels keep their size, and those left over go."""
    titles = [figure.fit(name, room, 7.5, 4) for name in names]
    # A long title has room over the labels to its left, and none to its right.
    long = any(inches(title, 7.5) > room - 0.9 for title in titles)
    for axes, title in zip(grid, titles, strict=False):
        axes.set_title(title, fontsize=7.5, loc="right" if long else "center")
    for axes in grid[len(titles) :]:
        axes.set_axis_off()
    figure.grow(sum(height(titles[n : n + columns], 7.5) for n in range(0, len(titles), columns)))


def legend(figure: FittedFigure, names: Sequence[str], **changes: Any) -> None:
    """Add a legend below the panels, which keep their size: `names[n]` has `series_style(n)`."""
    texts = [figure.fit(name, WIDTH - 0.7, 8) for name in names]
    columns = max(1, min(len(texts), 5, int(WIDTH / (max(inches(text, 8) for text in texts) + 0.66))))
    heights = [height([text], 8) + 0.05 for text in texts]
    figure.grow(max(map(sum, np.array_split(heights, columns))) + 0.1)
    handles = [Line2D([], [], **series_style(number, **changes)) for number in range(len(texts))]
    figure.legend(handles, texts, loc="outside lower center", ncols=columns, handlelength=3)


def by_protocol(sweep: SweepResults) -> Iterator[tuple[list[CellResults], str, str]]:
    """Yield each protocol's cells, and what its figures add to their file names and titles."""
    protocols = dict.fromkeys(cell.protocol for cell in sweep.cells)
    for protocol in protocols:
        name = re.sub(r"\W", "-", protocol)
        suffix, mention = (f"-{name}", f" ({protocol})") if len(protocols) > 1 else ("", "")
        yield [cell for cell in sweep.cells if cell.protocol == protocol], suffix, mention


def left_out(names: Iterable[str], why: str) -> str:
    """Return a sentence for a caption, or nothing if there is no name."""
    every = [f"“{printable(name)}”" for name in names]
    more = f" and {len(every) - MOST_NAMED:,} more" if len(every) > MOST_NAMED else ""
    return f" Left out, {why}: {', '.join(every[:MOST_NAMED])}{more}." if every else ""


def numbered(domains: Sequence[str]) -> str:
    """List the domains, for the caption of a figure that has room for their numbers alone."""
    pairs = (f"{number} {printable(name)}" for number, name in enumerate(domains, start=1))
    return f" The domains are {', '.join(pairs)}." if domains else ""


def best_cells(cells: Sequence[CellResults], most: int) -> tuple[list[CellResults], str]:
    """Return the cells to draw, in their own order, and what the caption says of the others."""
    done = [cell for cell in cells if cell.done]
    omitted = left_out((cell.name for cell in cells if not cell.done), "with no trial done")
    if len(done) > most:
        lead = done[0].lead
        omitted = f" Of {len(done):,} cells, the {most} with the {lead.best} {lead.heading}.{omitted}"
    chosen = set(sorted(done, key=lambda cell: (cell.complete, cell.signed_mean), reverse=True)[:most])
    return [cell for cell in done if cell in chosen], omitted


def cell_label(cell: CellResults) -> str:
    return cell.name if cell.complete else f"{cell.name} (incomplete)"

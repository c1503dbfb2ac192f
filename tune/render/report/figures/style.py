"""What the figures share. No series is told from another by its colour alone."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from tune.analysis.cell_results import CellResults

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
MOST_SERIES = 24
COLOURS = ("#000000", "#0072b2", "#d55e00", "#009e73", "#aa4499", "#b38600", "#5a9fcf")
MARKERS = "os^DvP<X>*ph"
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
AXIS = {"acc": "ACC (%)", "bwt": "BWT (points)", "tau": "tau (tasks)"}
AXIS |= {"fwt": "FWT (points)", "unseen_acc": "Unseen ACC (%)"}


@dataclass(frozen=True)
class Drawing:
    name: str
    title: str
    caption: str
    figure: Figure


def look(number: int, **changes: Any) -> dict[str, Any]:
    """Twelve shapes, filled and then hollow."""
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


def panels(rows: int, columns: int, height: float, **sharing: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH, rows * height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)


def wrapped(text: str, width: int, lines: int = 3) -> str:
    return textwrap.fill(text, width, max_lines=lines, placeholder=" …", break_on_hyphens=False)


def legend(figure: Figure, names: Sequence[str], **changes: Any) -> None:
    """Below the panels, which keep their size: `names[n]` has `look(n)`."""
    texts = [wrapped(name, 105) for name in names]
    columns = max(1, min(len(texts), 5, 112 // (max(map(len, texts)) + 10)))
    lines = -(-sum(text.count("\n") + 1 for text in texts) // columns)
    figure.set_figheight(figure.get_figheight() + 0.17 * lines + 0.1)
    handles = [Line2D([], [], **look(number, **changes)) for number in range(len(texts))]
    figure.legend(handles, texts, loc="outside lower center", ncols=columns, handlelength=3)


def logarithmic(axes: Axes, side: str) -> None:
    """With plain numbers: the default labels are mathematical text, which is switched off."""
    axes.set(**{f"{side}scale": "log"})
    axis = axes.xaxis if side == "x" else axes.yaxis
    low, high = axis.get_data_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def leading(cells: Sequence[CellResults], most: int) -> tuple[list[CellResults], str]:
    """The cells to draw, in their own order, and a sentence for the caption if some are left out."""

    def merit(cell: CellResults) -> tuple[bool, float]:
        return cell.complete, sum(cell.scores("acc").values()) / len(cell.done)

    done = [cell for cell in cells if cell.done]
    if len(done) <= most:
        return done, ""
    chosen = set(sorted(done, key=merit, reverse=True)[:most])
    return [
        cell for cell in done if cell in chosen
    ], f" Of {len(done):,} cells, the {most} with the highest ACC."


def named(cell: CellResults) -> str:
    return cell.name if cell.complete else f"{cell.name} (incomplete)"

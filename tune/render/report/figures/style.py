"""What the figures share: their style, their layout, and how users' text is set."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from seqml.config.data_options import short_name
from tune.analysis.cell_results import CellResults
from tune.records.metrics import Metric
from tune.records.wording import printable
from tune.render.report.figures.series import Style

SETTINGS = {
    "font.size": 9,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.min_exponent": 4,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "savefig.dpi": 160,
    "pdf.fonttype": 42,  # conferences refuse the default, Type 3
}
FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Droid Sans Fallback", "Arial Unicode MS", "Microsoft YaHei")
"""A character is drawn in the first that the machine has and that has it."""
WIDTH, LINE = 7.0, 0.14
"""Of a figure, and the height of a line of text, in inches."""
AXIS = {"acc": "ACC (%)", "bwt": "BWT (points)", "tau": "tau (tasks)"}
AXIS |= {"fwt": "FWT (points)", "unseen_acc": "Unseen ACC (%)", "routing_acc": "Routing ACC (%)"}
AXIS |= {
    "cost.compute": "Compute (passes through the backbone)",
    "cost.memory": "Memory (items remembered)",
    "cost.state": "State of the inner learner (numbers)",
}


@contextmanager
def styled() -> Iterator[None]:
    """Set the report's style in place of the user's. A character in no font is drawn as a box."""
    fonts = [font for font in FONTS if font in get_font_names()]
    with matplotlib.style.context(["default", SETTINGS, {"font.family": fonts}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


class StyledFigure(Figure):
    """A figure that is saved in the report's style, and that a notebook shows without pyplot.

    It grows with its titles and its legend, so that the panels keep their size.
    """

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with styled():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png", dpi=110)
        return file.getvalue()

    def grow(self, inches: float) -> None:
        self.set_figheight(self.get_figheight() + inches)

    def add_titles(self, names: Sequence[str], columns: int) -> None:
        """Give each panel a title, and hide those left over."""
        titles = [fit(name, 6 / columns - 0.5, 4, 8) for name in names]
        for axes, title in zip(self.axes, titles, strict=False):
            # A long title has room over the labels to its left, and none to its right.
            axes.set_title(title, loc="right" if "\n" in title and columns > 1 else "center")
        for axes in self.axes[len(titles) :]:
            axes.set_axis_off()
        self.grow(sum(height(titles[n : n + columns]) for n in range(0, len(titles), columns)))

    def add_legend(self, names: Sequence[str], styles: Sequence[Style]) -> None:
        """Add a legend below the panels, in as few rows as fit."""
        handles = [Line2D([], [], **style) for style in styles]
        texts = [fit(name, WIDTH - 1, size=8) for name in names]
        for columns in range(min(len(texts), 5), 0, -1):
            columns = math.ceil(len(texts) / math.ceil(len(texts) / columns))  # so that they are about even
            legend = self.legend(handles, texts, loc="outside lower center", ncols=columns, handlelength=3)
            box = legend.get_window_extent()
            if box.width < 0.97 * self.bbox.width or columns == 1:
                return self.grow(box.height / self.dpi + 0.1)
            legend.remove()


@dataclass(frozen=True)
class ReportFigure:
    name: str
    title: str
    caption: str
    figure: Figure


def fit(text: str, inches: float, lines: int = 3, size: float = 9) -> str:
    """Return users' text as matplotlib draws it literally: wrapped, and without its middle if too long."""
    text, columns = printable(text), int(inches * 72 / (0.6 * size))
    rows = textwrap.wrap(text, columns, break_on_hyphens=False)
    if len(rows) > lines:
        kept = columns * lines // 2 - 1
        rows = textwrap.wrap(f"{text[:kept]}…{text[-kept:]}", columns, break_on_hyphens=False)
    return "\n".join(rows).replace("$", r"\$")


def height(texts: Iterable[str]) -> float:
    """Return the height of the tallest text, in inches."""
    return LINE * max(text.count("\n") + 1 for text in texts)


def axis_label(metric: Metric) -> str:
    return AXIS.get(metric.name, metric.name) if metric.built_in else metric.name


def domain_name(cell: CellResults, name: str, shorten: Callable[[str], str] = str) -> str:
    """Return the user's name for a domain, or else its own without any folders."""
    return shorten(cell.names.value(name)) if name in cell.names.given else short_name(name, shorten)


def marker_spacing(number: int, length: int) -> tuple[int, int]:
    """Return `markevery` for a few markers on each curve, staggered so that they do not hide one another."""
    step = max(1, length // 6)
    return number % step, step


def whole_numbers() -> MaxNLocator:
    return MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)


def even_ticks(axes: Axes, labels: Sequence[str], inches: float) -> None:
    """Put ticks at 0, 1 and so on, slanted if they would not fit side by side."""
    step = int(0.2 * len(labels) / inches) + 1
    slanted = 0.08 * (max(map(len, labels)) + 1) * len(labels) > inches
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axes.set_xticks(range(0, len(labels), step), labels[::step], **slant)
    axes.set_xlim(-0.5, len(labels) - 0.5)


def panels(rows: int, columns: int, tall: float, **sharing: Any) -> tuple[StyledFigure, list[Axes]]:
    figure = StyledFigure((WIDTH, rows * tall), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)


def numbered(domains: Sequence[str]) -> str:
    """List the domains, for the caption of a figure that has room for their numbers alone."""
    pairs = (f"{number} {printable(name)}" for number, name in enumerate(domains, start=1))
    return f" The domains are {', '.join(pairs)}." if domains else ""

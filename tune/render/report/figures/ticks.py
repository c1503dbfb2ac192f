"""Numeric ticks that keep clear of one another, and need no factor in a corner of the panel."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from tune.render.report.figures.lettering import inches


class SpacedLocator(MaxNLocator):
    """A locator of as many round numbers as have room on the axis, however long they are."""

    def __init__(self, *, integer: bool = False) -> None:
        super().__init__(steps=[1, 2, 5, 10], integer=integer, min_n_ticks=1)

    def __call__(self) -> Any:
        assert isinstance(self.axis, Axis)
        across, axes = isinstance(self.axis, XAxis), self.axis.axes
        length = axes.bbox.size[0 if across else 1] / axes.figure.dpi
        low, high = sorted(self.axis.get_view_interval())
        inside: list[float] = []
        for bins in (7, 5, 4, 3, 2):
            self.set_params(nbins=bins)
            ticks = self.tick_values(low, high)
            step = ticks[1] - ticks[0]
            visible = [
                tick if abs(tick) > 1e-6 * step else 0.0 for tick in ticks if low <= tick + 1e-6 * step
            ]
            visible = [tick for tick in visible if tick - 1e-6 * step <= high]
            needed = max(map(inches, map(number, visible)), default=0) + 0.1 if across else 0.2
            if len(visible) > 1 and length * step >= needed * (high - low):
                return visible
            inside = inside or visible[:: int(needed * (high - low) / (max(length, 0.01) * step)) + 1]
        return inside


def number(value: float, _: object = None) -> str:
    text = f"{value:.13g}"
    if abs(value) >= 1e6:
        digits, _, power = f"{value:.12e}".partition("e")
        text = f"{digits.rstrip('0').rstrip('.')}e{int(power)}"
    return text.replace("-", "\N{MINUS SIGN}")


def plain(axis: Axis) -> None:
    axis.set_major_locator(SpacedLocator())
    axis.set_major_formatter(FuncFormatter(number))


def logarithmic(axes: Axes) -> None:
    """Make the y axis logarithmic, with plain numbers.

    The default labels are mathematical text, which is switched off.
    """
    axes.set_yscale("log")
    low, high = axes.yaxis.get_data_interval()
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,), numticks=6))
    axes.yaxis.set_major_formatter(FuncFormatter(number))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.minorticks_off()


def set_even_ticks(axes: Axes, labels: Sequence[str], room: float) -> float:
    """Put ticks at 0, 1 and so on, along `room` inches.

    Return the further height that upright labels need.
    """
    widest, spacing = max(map(inches, labels)), room / len(labels)
    upright = widest + 0.08 > spacing
    step = int(0.19 / spacing) + 1 if upright else 1
    axes.set_xticks(range(0, len(labels), step), labels[::step], rotation=90 * upright)
    axes.set_xlim(-0.5, len(labels) - 0.5)
    return widest - 0.12 if upright else 0

"""Where the lines and ticks of a training curve go, in the units of pages/trial.html's SVG."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from seqml.runtime.curve_points import PLACE, Point, scalars

LEFT, RIGHT, TOP, BOTTOM = 52, 344, 10, 170
MOST_POINTS = 600
LARGEST = 1e150
"""A value beyond this is left out like an infinite one, since differences of such values overflow."""


@dataclass(frozen=True)
class Chart:
    name: str
    last: float
    line: list[tuple[float, float]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    borders: list[float]
    """Where one domain ends and the next begins."""


def charts(points: Sequence[Point]) -> list[Chart]:
    """Return a chart for each curve of single numbers, with the loss first."""
    curves = defaultdict[str, list[tuple[int, float]]](list)
    for point in points:
        for name, value in scalars(point).items():
            if name not in PLACE and abs(value) < LARGEST:
                curves[name].append((point["total_step"], value))
    borders = [a["total_step"] for a, b in pairwise(points) if a.get("domain") != b.get("domain")]
    return [_chart(name, curves[name], borders) for name in sorted(curves, key=lambda name: name != "loss")]


def _chart(name: str, curve: list[tuple[int, float]], borders: list[int]) -> Chart:
    steps, values = zip(*curve, strict=True)
    across, up = _ticks(0, max(*steps, 4)), _ticks(min(values), max(values))

    def x(step: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * step / across[-1], 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - up[0]) / (up[-1] - up[0]), 1)

    kept = curve[:: -math.ceil(len(curve) / MOST_POINTS)][::-1]  # counted from the last, which must stay
    return Chart(
        name,
        values[-1],
        [(x(step), y(value)) for step, value in kept],
        [(x(tick), f"{tick:,.0f}") for tick in across],
        [(y(tick), f"{tick:z.5g}") for tick in up],
        [x(step) for step in borders if step <= across[-1]],
    )


def _ticks(low: float, high: float) -> list[float]:
    """Return a few round numbers that enclose the range."""
    if high - low <= max(abs(high) * 1e-3, 1 / LARGEST):
        margin = abs(high) / 100 if abs(high) > 1 / LARGEST else 1
        low, high = low - margin, high + margin
    unit = 10.0 ** math.floor(math.log10((high - low) / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * 4 >= high - low)
    return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]

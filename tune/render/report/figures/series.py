"""The series of a figure: which cells each stands for, what it is called, and how it looks.

A method has one colour and marker in all figures. Its series differ in their dashes and their markers' fill.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from tune.analysis.cell_results import CellResults, seed_means
from tune.planning.matching import ORDER, values_of
from tune.records.wording import printable

COLOURS = ("#000000", "#0072b2", "#d55e00", "#009e73", "#aa4499", "#b38600", "#5a9fcf")
MARKERS = "os^DvP<X>*ph"
FILLS = ("full", "none", "left", "right", "top", "bottom")
DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))
MOST_SERIES, MOST_NAMED = 2 * len(MARKERS), 4
METHOD_KEYS = ("method", "inner")

Style = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Series:
    """Cells that a figure draws as one thing, under one name."""

    name: str
    cells: list[CellResults]
    method: int | None
    """The number of its method's look, if all its cells have one method."""

    @property
    def complete(self) -> bool:
        return all(cell.complete for cell in self.cells)

    @property
    def label(self) -> str:
        return self.name if self.complete else f"{self.name} (incomplete)"

    @property
    def done(self) -> bool:
        """Whether it can be drawn. Orders that survive a failure are a biased sample, and have no mean."""
        return self.complete if self.cells[1:] else bool(self.cells[0].done)

    @property
    def colour(self) -> str:
        return COLOURS[(self.method or 0) % len(COLOURS)]

    @property
    def rank(self) -> tuple[bool, float]:
        return self.complete, fmean(cell.signed_mean for cell in self.cells)

    def spread(self, metric: str) -> tuple[float, float] | None:
        """Return the mean and standard deviation over seeds, each of which is averaged over the cells."""
        if not (means := seed_means(self.cells, metric)):
            return None
        return fmean(means), stdev(means) if len(means) > 1 else 0.0


class Palette:
    """Makes the series of one protocol's cells."""

    def __init__(self, cells: Sequence[CellResults]) -> None:
        self.cells = cells
        self._varying = values_of(cells)
        self._methods = self._number(self._method_of())

    def series(self, cells: Iterable[CellResults], keys: Iterable[str] | None = None) -> Series:
        """Return a series that is named by what its cells share of `keys`, by default of their axes."""
        cells = list(cells)
        first, methods = cells[0], {self._methods[cell] for cell in cells}
        variant = first.variant if all(cell.variant == first.variant for cell in cells) else None
        keys = [key for key in (first.axes if keys is None else keys) if not variant or key in first.axes]
        shared = {key: self._shared(cells, key) for key in keys if key != "protocol"}
        bare = [value for value in (variant, *(shared.pop(key, None) for key in METHOD_KEYS)) if value]
        name = " ".join([*map(first.names.value, bare), first.names.label(None, shared)]).strip()
        name = name or first.names.value(self._shared(cells, "method") or "the sweep's cell")
        return Series(name, cells, methods.pop() if len(methods) == 1 else None)

    def each(self, cells: Iterable[CellResults]) -> list[Series]:
        return [self.series([cell]) for cell in cells]

    def over_orders(self) -> list[Series]:
        """Return a series for each set of cells that differ only in their order of domains.

        A set that lacks an order has no mean in the tables either, so each of its cells stands alone.
        """
        groups, repeats, orders = defaultdict(list), Counter[Hashable](), defaultdict(set)
        for cell in self.cells:
            # Variants that differ only in how they search are alike in every swept key.
            repeats[alike := tuple(cell.swept.items())] += 1
            groups[tuple(item for item in alike if item[0] != ORDER), repeats[alike]].append(cell)
            if cell.ordered:
                orders[cell.swept.get("domains")].add(cell.swept.get(ORDER))
        every = []
        for group in groups.values():
            whole = len(group) >= len(orders[group[0].swept.get("domains")])
            every += [self.series(group)] if whole else self.each(group)
        return every

    def _shared(self, cells: list[CellResults], key: str) -> Any:
        """Return the value that the cells share, if any. Domains in several orders have commas between."""
        values = [cell.swept.get(key, cell.settings.get(key)) for cell in cells]
        if any(value != values[0] for value in values):
            return None
        if key != "domains" or not isinstance(values[0], tuple):
            return cells[0].settings.get(key) if key not in cells[0].searched else values[0]
        if len(orders := {cell.swept.get(ORDER) for cell in cells} - {None}) == 1:
            return orders.pop()
        return ", ".join(map(cells[0].names.value, values[0])) if key in self._varying else None

    def _method_of(self) -> dict[CellResults, Hashable]:
        """Return what counts as each cell's method: failing a swept one, the key with the most values."""
        keys = [key for key in METHOD_KEYS if key in self._varying]
        methods = {cell: tuple(map(cell.swept.get, keys)) for cell in self.cells}
        variants, others = {cell.variant for cell in self.cells}, [k for k in self._varying if k != ORDER]
        # Variants count if each has one method, and they are more than orders of domains.
        if 1 < len(variants) == len({(cell.variant, methods[cell]) for cell in self.cells}) and others:
            return {cell: cell.variant for cell in self.cells}
        keys = keys or sorted(others, key=lambda key: -len(self._varying[key]))[:1]
        return {cell: tuple(map(cell.swept.get, keys)) for cell in self.cells}

    @staticmethod
    def _number(methods: dict[CellResults, Hashable]) -> dict[CellResults, int]:
        """Number the methods in the file's order. Of too many to draw, the best come first."""
        ranked = sorted(methods, key=lambda cell: (cell.complete, cell.signed_mean), reverse=True)
        best = list(dict.fromkeys(map(methods.get, ranked)))[:MOST_SERIES]
        in_order = sorted(dict.fromkeys(methods.values()), key=lambda method: method not in best)
        numbers = {method: number for number, method in enumerate(in_order)}
        return {cell: numbers[method] for cell, method in methods.items()}


def look(number: int, shade: int = 0, **changes: Any) -> Style:
    """Return the style of a method's series. No two differ by their colour alone."""
    fill = FILLS[(shade + number // len(MARKERS)) % len(FILLS)]
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "markersize": 5.5,
        "markerfacecoloralt": "white",
        **({"markerfacecolor": "white"} if fill == "none" else {"fillstyle": fill}),
        "linestyle": DASHES[shade % len(DASHES)],
        "linewidth": 1.2,
        **changes,
    }


def looks(every: Sequence[Series], **changes: Any) -> list[Style]:
    """Return the style of each of a figure's series. Those that cross methods are simply numbered."""
    methods = [series.method for series in every if series.method is not None]
    if len(methods) < len(every):
        return [look(number, **changes) for number in range(len(every))]
    return [look(method, methods[:place].count(method), **changes) for place, method in enumerate(methods)]


def best_series(every: Sequence[Series], most: int) -> tuple[list[Series], str]:
    """Return the series to draw, in their own order, and what the caption says of the others."""
    done = [series for series in every if series.done]
    omitted = left_out((series for series in every if not series.done), "with too few trials done")
    chosen, taken = set[Series](), Counter[int | None]()
    for series in sorted(done, key=lambda series: series.rank, reverse=True):
        taken[series.method] += 1
        if len(chosen) < most and (series.method is None or taken[series.method] <= len(FILLS)):
            chosen.add(series)
    if len(chosen) < len(done):
        lead = done[0].cells[0].lead
        alike = any(method is not None and number > len(FILLS) for method, number in taken.items())
        limit = f", but at most {len(FILLS)} of one colour" if alike else ""
        omitted = f" Of {len(done):,}, the {len(chosen)} with the {lead.best} {lead.heading}{limit}.{omitted}"
    return [series for series in done if series in chosen], omitted


def best_cells(cells: Sequence[CellResults], most: int) -> tuple[list[CellResults], str]:
    chosen, omitted = best_series([Series(cell.name, [cell], None) for cell in cells], most)
    return [series.cells[0] for series in chosen], omitted


def left_out(items: Iterable[str | Series | CellResults], why: str) -> str:
    """Return a sentence for a caption, or nothing if there is no item."""
    every = [f"“{printable(item if isinstance(item, str) else item.name)}”" for item in items]
    more = f" and {len(every) - MOST_NAMED:,} more" if len(every) > MOST_NAMED else ""
    return f" Left out, {why}: {', '.join(every[:MOST_NAMED])}{more}." if every else ""

"""Training curves point by point, as tables and TensorBoard want them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

Point = dict[str, Any]

PLACE = ("domain", "step", "total_step")
"""The keys of a point that say where it is. The others are what was measured there."""


def points(curves: Mapping[str, Any], start: int = 0) -> Iterator[Point]:
    """From the `start`-th on. A reported dict gives dotted keys, and what a point lacks is left out."""
    steps = curves.get("step", ())
    domains = curves.get("domain") or [None] * len(steps)
    measured = {name: curve for name, curve in curves.items() if name not in ("domain", "step", "format")}
    before = 0
    for n, step in enumerate(steps):
        if n and domains[n] != domains[n - 1]:
            before += steps[n - 1]  # a domain's last step is always logged
        if n >= start:
            point = {"domain": domains[n], "step": step, "total_step": before + step}
            values = {name: curve[n] for name, curve in measured.items()}
            for name, value in _leaves(values):
                point[_free(name, point)] = value
            yield point


def frame(trials: "pd.DataFrame", curves: Iterable[Mapping[str, Any]]) -> "pd.DataFrame":
    """A row for each point, which begins with its trial's row. `curves` is in step with `trials`."""
    import pandas as pd

    rows, owners = list[Point](), list[int]()
    for number, of_trial in enumerate(curves):
        rows += points(of_trial)
        owners += [number] * (len(rows) - len(owners))
    table = pd.DataFrame(rows, columns=None if rows else [*PLACE, "loss"])
    table = table.astype({"domain": "Int64", "step": "int64", "total_step": "int64", "loss": "float64"})
    taken = {*trials, *table}
    table = table.rename(columns={name: _free(name, taken) for name in table if name in trials})
    return pd.concat([trials.iloc[owners].reset_index(drop=True), table], axis=1)


def _leaves(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, value


def _free(name: str, taken: Iterable[str]) -> str:
    while name in taken:
        name = f"own_{name}"
    return name


def scalars(point: Point) -> Point:
    """What TensorBoard can draw of it."""
    return {
        name: value
        for name, value in point.items()
        if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63)
    }

"""A sweep file's `primary` and `margin`. Planning checks them against the cells."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from seqml.config.fields import Settings, choices, validate
from seqml.config.keys import flatten
from seqml.errors import InputError
from tune.records.metrics import BUILT_IN, Stated, get_metric
from tune.spec.origin import at

MAX_PRIMARY = 100
EXAMPLE = "{method: er, against: {method: sequential}, metric: acc}"


@dataclass(frozen=True)
class Primary:
    """A primary comparison. Both sides select cells as `baseline` does."""

    cells: dict[str, Any]
    against: dict[str, Any]
    metric: str | None
    """None for the leading one."""


class _Margin(Settings):
    margin: Annotated[float, Field(gt=0, le=1e6)]


def read_primary(section: Any, baseline: dict[str, Any]) -> list[Primary]:
    """Read the primary comparisons. A single comparison counts as a list of one."""
    entries = section if isinstance(section, list) else [section]
    if len(entries) > MAX_PRIMARY:
        raise InputError(f"primary: has {len(entries):,} comparisons, and the limit is {MAX_PRIMARY}")
    with at("primary"):
        return [_primary(entry, baseline) for entry in entries]


def _primary(entry: Any, baseline: dict[str, Any]) -> Primary:
    if isinstance(entry, dict):
        cells = dict(entry)
        against, name = cells.pop("against", baseline), cells.pop("metric", None)
        if cells and isinstance(against, dict):
            if not against:
                raise InputError(
                    f"primary: without a baseline, a comparison needs `against`, as in {EXAMPLE}"
                )
            sides = flatten(cells, "primary."), flatten(against, "primary.against.")
            return Primary(*sides, None if name is None else _metric(name, "primary"))
    raise InputError(f"primary: a comparison should look like {EXAMPLE}; got {entry!r:.80}")


def read_margin(section: Any) -> float | dict[str, float]:
    """Read one margin in the unit of the leading metric, or one for each of some metrics."""
    if not isinstance(section, dict):
        return validate(_Margin, {"margin": section}).margin
    with at("margin"):
        return {
            _metric(name, "margin"): validate(_Margin, {"margin": value}).margin
            for name, value in section.items()
        }


def _metric(name: Any, where: str) -> str:
    if not isinstance(name, str) or get_metric(name).name != name:
        raise no_such_metric(str(name), where)
    if get_metric(name).cost:
        raise InputError(f"{where}: {name} is a count, which tables show and never test")
    return name


def no_such_metric(name: str, where: str, stated: Stated = None) -> InputError:
    advice = choices(name.lower(), stated or [*BUILT_IN, "acc.DOMAIN"])
    return InputError(f"{where}: the cells have no metric {name!r:.80}. {advice}")

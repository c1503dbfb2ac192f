"""Checks a submitted sweep as `seqml sweep --dry-run` does. It needs a process of its own."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from tune.jobs import Resources
from tune.runner import resources
from tune.service.site import Site
from tune.stock import Stock
from tune.sweepfile import parse_sweep


@dataclass(frozen=True)
class Checked:
    name: str
    document: dict[str, Any]
    resources: Resources
    trials: int
    stored: bool
    """Whether the store has all that it asks for."""


def check(
    site: Site, text: bytes, file_name: str | None, overrides: list[str], name: str | None, stale: str | None
) -> Checked:
    stem = PurePath(file_name).stem if file_name else "sweep"
    file = parse_sweep(text, file_name or "The sweep file", stem, overrides, name, None)
    resources.check(file.resources)
    plan = site.plan(file, download=False)
    stock = Stock(plan, site.store, stale)
    stock.refuse_stale()
    unknown = sum(cell.size() for cell in plan.cells if not plan.has_data(cell))
    trials = stock.known() + stock.later() + unknown
    return Checked(file.name, file.document, file.resources, trials, not (stock.wanted or unknown))

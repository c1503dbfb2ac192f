"""Checks a submitted sweep as `seqml sweep --dry-run` does. It needs a process of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from tune.execution.dry_run import lines_of
from tune.execution.pending import Pending
from tune.records.jobs import Resources
from tune.service.settings import ServiceSettings
from tune.spec.origin import UNNAMED
from tune.spec.sweep_file import parse_sweep


@dataclass(frozen=True)
class Checked:
    name: str
    document: dict[str, Any]
    resources: Resources
    trials: int
    stored: bool
    """Whether the store has all that it asks for."""
    differs: bool
    """Whether the sweep's folder holds another: one of another file, other code or other data."""
    cells: list[str]
    notes: list[str]
    """These two are the lines of its plan."""
    stale_refusal: str | None
    stale_question: str | None
    """These two tell of stale results that need a choice, in a terminal and on the page."""


def check(
    settings: ServiceSettings,
    text: bytes,
    file_name: str | None,
    overrides: Sequence[str],
    name: str | None,
    stale: str | None,
) -> Checked:
    stem = PurePath(file_name).stem if file_name else "sweep"
    file = parse_sweep(text, file_name or UNNAMED, stem, overrides, name, None)
    plan = settings.plan(file, download=False)
    pending = Pending(plan, settings.store, stale)
    unknown = sum(cell.size() for cell in plan.cells if not plan.has_data(cell))
    same = (
        pending.earlier is not None
        and not pending.replaces
        and settings.store.sweep(file.name).is_of(file.document)
        and pending.jobs.keys() >= {*pending.earlier.trial_ids()}
    )
    lines, stale_refusal = list(lines_of(pending)), pending.staleness()
    return Checked(
        name=file.name,
        document=file.document,
        resources=file.resources,
        trials=pending.known() + pending.later() + unknown,
        stored=not (pending.wanted or unknown),
        differs=not same,
        cells=lines[: len(plan.cells)],
        notes=[line for line in lines[len(plan.cells) :] if line != stale_refusal],
        stale_refusal=stale_refusal,
        stale_question=pending.staleness("You can reuse them, or compute them again and keep the old ones."),
    )

"""Checks a submitted sweep as `seqml sweep --dry-run` does. It needs a process of its own."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel, Field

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


class DryRun(BaseModel):
    name: str
    cells: list[str] = Field(description="A line for each cell, as `seqml sweep --dry-run` prints it.")
    notes: list[str] = Field(description="Its lines about the data and the whole sweep.")
    question: str | None = Field(description="Why a submission needs `stale`, if it does.")
    exists: bool = Field(description="Whether the store has a sweep of this name.")


def dry_run(settings: ServiceSettings, text: bytes, name: str | None, stale: str | None) -> DryRun:
    file = parse_sweep(text, "sweep.yaml", "sweep", (), name, None)
    pending = Pending(settings.plan(file, download=False), settings.store, stale)
    lines, cells, question = list(lines_of(pending)), len(pending.plan.cells), pending.staleness()
    notes = [line for line in lines[cells:] if line != question]
    exists = settings.store.sweep(file.name).path.is_dir()
    return DryRun(name=file.name, cells=lines[:cells], notes=notes, question=question, exists=exists)


def check(
    settings: ServiceSettings,
    text: bytes,
    file_name: str | None,
    overrides: list[str],
    name: str | None,
    stale: str | None,
) -> Checked:
    stem = PurePath(file_name).stem if file_name else "sweep"
    file = parse_sweep(text, file_name or UNNAMED, stem, overrides, name, None)
    plan = settings.plan(file, download=False)
    pending = Pending(plan, settings.store, stale)
    pending.refuse_stale()
    unknown = sum(cell.size() for cell in plan.cells if not plan.has_data(cell))
    trials = pending.known() + pending.later() + unknown
    same = (
        pending.earlier is not None
        and not pending.replaces
        and settings.store.sweep(file.name).is_of(file.document)
        and pending.jobs.keys() >= {*pending.earlier.trial_ids()}
    )
    return Checked(
        file.name, file.document, file.resources, trials, not (pending.wanted or unknown), not same
    )

"""Sweeps of `seqml` trials: run one with `sweep`, and read a stored one with `load`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from tune.tables import Tables

__all__ = ["load", "sweep"]


def sweep(
    source: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str] | None = None,
    data: Any = None,
    *,
    overrides: Iterable[str] = (),
    name: str | None = None,
    stale: Literal["reuse", "rerun"] | None = None,
) -> Tables:
    """Run what the store lacks of a sweep file, a preset, or a mapping shaped like a sweep file.

    The arguments are those of `seqml sweep`. Returns an object whose `.trials` and `.summary` are DataFrames;
    a failed trial is a row in them. Bad input raises `seqml.errors.InputError`.
    """
    from tune.controller import run_sweep
    from tune.jobs import Launch
    from tune.plan import make_plan
    from tune.store import Store
    from tune.sweepfile import open_sweep

    file = open_sweep(source, [overrides] if isinstance(overrides, str) else overrides, name)
    return run_sweep(make_plan(file, data), Store(out), Launch(stale))


def load(name: str, out: str | os.PathLike[str] | None = None) -> Tables:
    """The `.trials` and `.summary` of a stored sweep, finished or not."""
    from tune.store import Store
    from tune.tables import read_tables

    return read_tables(Store(out), name)

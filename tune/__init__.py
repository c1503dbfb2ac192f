"""Sweeps of `seqml` trials: run one with `sweep`, read a stored one with `load`, or `connect` to a server."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from tune.render.notebook import Tables
    from tune.service.client import Client

__all__ = ["connect", "load", "load_model", "sweep", "trainable"]


def sweep(
    source: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str] | None = None,
    data: Any = None,
    *,
    overrides: Iterable[str] = (),
    name: str | None = None,
    stale: Literal["reuse", "rerun"] | None = None,
    fresh: bool = False,
    address: str | None = None,
    wait_for_nodes: bool = False,
    checkpoint_seconds: float = 60,
) -> Tables:
    """Run what the store lacks of a sweep file, a preset, or a mapping shaped like a sweep file.

    The arguments are those of `seqml sweep`. Returns an object whose `.trials` and `.summary` are DataFrames;
    a failed trial is a row in them. Bad input raises `seqml.InputError`, and a failure of Ray itself
    `RuntimeError`.
    """
    from tune.execution.controller import run_sweep
    from tune.monitoring.output import ignore_broken_pipe
    from tune.planning.plan import make_plan
    from tune.records.jobs import Launch
    from tune.render.notebook import Tables
    from tune.spec.sweep_file import open_sweep
    from tune.storage.store import Store

    launch = Launch(stale, address, wait_for_nodes, checkpoint_seconds, fresh=fresh)
    file = open_sweep(source, [overrides] if isinstance(overrides, str) else overrides, name)
    with ignore_broken_pipe("stderr"):
        return Tables(run_sweep(make_plan(file, data), Store(out), launch))


def load(name: str | Iterable[str], out: str | os.PathLike[str] | None = None) -> Tables:
    """Return the `.trials`, `.summary` and `.points` of a stored sweep, finished or not.

    A list of names gives those sweeps in one table. NAME@N is an earlier version, as `.versions` lists them.
    """
    from tune.analysis.sweep_results import read_tables
    from tune.render.notebook import Tables
    from tune.storage.store import Store

    return Tables(read_tables(Store(out), name))


def load_model(
    trial_id: str,
    out: str | os.PathLike[str] | None = None,
    *,
    domain: int | str | None = None,
    device: str = "cpu",
    method_dir: str | os.PathLike[str] | None = None,
) -> Any:
    """Return a stored trial's trained network, which embeds images and classifies episodes.

    `domain`, a name or a position, picks the head; by default the last. For a protocol of your own it is that
    protocol, with its trained tensors. Your code is looked for in `method_dir`, the working folder and
    Python's path.
    """
    from tune.storage import stored_trial
    from tune.storage.store import Store

    folder = None if method_dir is None else Path(method_dir)
    return stored_trial.load_model(Store(out), trial_id, domain, device, folder)


def trainable(data: Any = None) -> Any:
    """Return a trainable for your own `ray.tune.Tuner`.

    Its `param_space` holds the settings of `seqml.train`. It reports metrics such as `val_acc_so_far` after
    each domain, and `val_acc`, `test_acc` and the other metrics at the end. It uses the CPUs and the GPU that
    Tune gives it.
    """
    from tune.tuner import make_trainable

    return make_trainable(data)


def connect(server: str | None = None, token: str | None = None) -> Client:
    """Return a client of `seqml serve`. By default, that of SEQML_SERVER with the token in SEQML_TOKEN."""
    from tune.service.client import Client

    return Client(server, token)

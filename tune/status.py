"""What `seqml status` prints, from the store alone."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tune.board import read_board
from tune.store import FINISHED, Store
from tune.text import count, duration, label

MOST_FAILURES = 10

_ORDER = ("done", "diverged", "failed", "running", "pending")


def describe(store: Store, name: str) -> Iterator[str]:
    folder = store.sweep(name)
    manifest, board = folder.manifest(), read_board(folder)
    running = (board or {}).get("running", {})
    names = _names(manifest)
    statuses, errors = {}, {}
    for trial_id in dict.fromkeys([*names, *running]):
        record = store.result(trial_id)
        # A result beside a running trial is the one that it will replace.
        status = "running" if trial_id in running else record["status"] if record else "pending"
        statuses[trial_id] = status
        if record and status in ("diverged", "failed"):
            errors[trial_id] = record["error"]
    counts = Counter(statuses.values())
    later = sum(cell["search"]["later"] for cell in manifest["cells"] if "search" in cell)
    yield f"{name}: {_headline(board, not later and all(status in FINISHED for status in counts))}"
    shares = ", ".join(f"{counts[status]:,} {status}" for status in _ORDER if counts[status])
    yield f"{count(len(statuses), 'trial')}: {shares}"
    if later:
        yield f"Searches will add up to {count(later, 'trial')}"
    if board and board["seconds_left"] is not None:
        yield f"About {duration(board['seconds_left'])} left"
    for trial_id, trial in running.items():
        spent = duration(max(0, time.time() - trial["started"]))
        yield f"  {trial_id}  running   {names.get(trial_id, '')}: {trial['fraction']:.0%} after {spent}"
    for trial_id, error in list(errors.items())[:MOST_FAILURES]:
        yield f"  {trial_id}  {statuses[trial_id]:8}  {names[trial_id]}: {error}"
    if len(errors) > MOST_FAILURES:
        yield f"  and {len(errors) - MOST_FAILURES:,} more that failed or diverged"


def _headline(board: dict[str, Any] | None, finished: bool) -> str:
    if board is None:
        return "finished" if finished else "not running. Run the sweep again to go on"
    if not board:
        return "running"
    spent = duration(max(0, time.time() - board["started"]))
    return f"running for {spent}, as process {board['pid']} on {board['host']}"


def _names(manifest: dict[str, Any]) -> dict[str, str]:
    names: dict[str, str] = {}
    for cell in manifest["cells"]:
        for trial in cell["trials"]:
            keys, settings = cell["axes"], cell["settings"]
            if "search" in cell:
                point = cell["search"]["points"][trial["point"]]
                keys, settings = [*keys, *point["values"]], settings | point["settings"]
            name = label(next(iter(cell["variants"]), None), {key: settings.get(key) for key in keys})
            names[trial["trial_id"]] = f"{name} seed={trial['seed']}".strip()
    return names

"""The cells of a sweep that are cancelled. Any process may add one, and the sweep's controller obeys."""

import re
from collections.abc import Mapping

from seqml.errors import InputError
from tune.records.manifest import Manifest
from tune.records.results import StoredResult
from tune.storage import files
from tune.storage.sweep_folder import CANCELLED, SweepFolder


def cancelled_cells(folder: SweepFolder) -> frozenset[int]:
    content = files.read_bytes(folder.path / CANCELLED) or b""
    return frozenset(map(int, re.findall(rb"(?m)^(\d{1,9})\n", content)))


def mark_cancelled(
    results: Mapping[str, StoredResult], manifest: Manifest, cells: frozenset[int]
) -> Mapping[str, StoredResult]:
    """Return the results, with each pending trial that only these cells ask for as cancelled."""
    if not cells:
        return results
    live = (cell for number, cell in enumerate(manifest.cells) if number not in cells)
    wanted = {trial.trial_id for cell in live for trial in cell.trials}
    return {
        key: StoredResult(result.trial_id, "cancelled")
        if result.status == "pending" and key not in wanted
        else result
        for key, result in results.items()
    }


def cancel_cell(folder: SweepFolder, cell: int) -> None:
    """Cancel the cell, and those that share its search, which cannot go on without it."""
    manifest = folder.manifest()
    cells = len(manifest.cells)
    if cell not in range(cells):
        raise InputError(
            f"The sweep {folder.path.name!r} has no cell {cell}. A cell is a row of its summary, "
            f"from 0 to {cells - 1}."
        )
    with files.writing(folder.path), (folder.path / CANCELLED).open("a") as log:
        log.write("".join(f"{number}\n" for number in manifest.group(cell)))


def resume_cells(folder: SweepFolder) -> None:
    with files.writing(folder.path):
        (folder.path / CANCELLED).unlink(missing_ok=True)

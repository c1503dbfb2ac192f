"""The cells of a sweep that are cancelled. Any process may add one, and the sweep's controller obeys."""

import re

from seqml.errors import InputError
from tune.storage import files
from tune.storage.sweep_folder import SweepFolder

CANCELLED = "cancelled.log"
"""A cell's number on each line. It is appended to, so that two orders at once lose neither."""


def cancelled_cells(folder: SweepFolder) -> frozenset[int]:
    content = files.read_bytes(folder.path / CANCELLED) or b""
    return frozenset(map(int, re.findall(rb"(?m)^(\d{1,9})\n", content)))


def cancel_cell(folder: SweepFolder, cell: int) -> None:
    cells = len(folder.manifest().cells)
    if cell not in range(cells):
        raise InputError(
            f"The sweep {folder.path.name!r} has no cell {cell}. A cell is a row of its summary, "
            f"from 0 to {cells - 1}."
        )
    with files.writing(folder.path), (folder.path / CANCELLED).open("a") as log:
        log.write(f"{cell}\n")


def resume_cells(folder: SweepFolder) -> None:
    with files.writing(folder.path):
        (folder.path / CANCELLED).unlink(missing_ok=True)

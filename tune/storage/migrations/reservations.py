"""A sweep that the first release is running. It reserves nothing, so gc could delete its newest results."""

from pathlib import Path

from seqml.errors import InputError
from tune.storage import files


def refuse_unreserved_sweeps(root: Path) -> None:
    """Raise InputError if one is running in this store. The caller holds the store's exclusive lock."""
    for path in root.glob("sweeps/*/holder.json"):
        if (holder := files.read(path)) and "reserves" not in holder and files.is_locked(path.parent):
            raise InputError(
                f"An older seqml is running the sweep {path.parent.name!r}, and does not say which files "
                "it is using. Wait for it to end."
            )

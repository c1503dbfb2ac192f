"""A sweep's own folder in the store: its file, its manifest, its tables, and their history."""

import io
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from seqml.errors import InputError
from tune import files
from tune.text import choices, printable

MAX_NAME_BYTES = 200

_DERIVED = (
    *(f"{name}.csv" for name in ("trials", "summary", "points")),
    *(f"{name}.parquet" for name in ("summary", "points", "effects", "orders", "decay")),
    *("optuna.db", "report.html", "figures"),
)


def check_name(name: Any) -> str:
    """A sweep's name is the name of one visible folder."""
    if not (
        isinstance(name, str)
        and name == printable(name)
        and 0 < len(name.encode()) <= MAX_NAME_BYTES
        and name == name.strip()
        and not name.startswith(".")
        and not {"/", "\\"} & set(name)
    ):
        raise InputError(
            f"{name!r:.80} cannot be a sweep's name: it must be text of 1 to {MAX_NAME_BYTES} bytes, "
            "without a slash, a leading dot, or a space at either end"
        )
    return name


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def manifest(self) -> dict[str, Any]:
        path = self.path / "manifest.json"
        if manifest := files.read(path):
            return manifest
        if path.exists():
            raise InputError(f"{path} is damaged. Run the sweep again to rebuild it from the stored trials.")
        names = sorted(found.parent.name for found in self.path.parent.glob("*/manifest.json"))
        raise InputError(
            f"There is no sweep {self.path.name!r} in {self.path.parent}. {choices(self.path.name, names)}"
        )

    def searches(self) -> dict[str, dict[str, Any]]:
        """What the manifest, if there is one, records of each search, by the search's id."""
        cells = (files.read(self.path / "manifest.json") or {}).get("cells", [])
        return {cell["search"]["id"]: cell["search"] for cell in cells if "search" in cell}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the sweep's only controller."""
        holder = self.path / "holder.json"
        lock = files.try_lock(self.path)
        if lock is None:
            who = files.read(holder)
            where = f"process {who['pid']} on {who['host']}, since {who['since']}" if who else "just started"
            raise InputError(
                f"The sweep {self.path.name!r} is already running ({where}). "
                "Wait for it, or give this one another --name."
            )
        try:
            me = {"pid": os.getpid(), "host": socket.gethostname(), "since": time.strftime("%F %T %Z")}
            self.write(holder.name, files.encode(me))
            yield
        finally:
            with files.writing(self.path):
                holder.unlink(missing_ok=True)
            lock.release()

    def begin(self, document: dict[str, Any], manifest: dict[str, Any], *, superseding: bool) -> None:
        """Record what is about to run. If that or its results change, the old record goes to history/."""
        files.read(self.path / "manifest.json")  # refuses a newer format
        new = {"sweep.yaml": _yaml(document), "manifest.json": files.encode(manifest)}
        with files.writing(self.path):
            old = {name: (self.path / name).read_bytes() for name in new if (self.path / name).exists()}
            if old == new and not superseding:
                return
            if old:
                kept = files.next_folder(self.path / "history")
                for name, content in old.items():
                    files.write(kept / name, content)
                for name in _DERIVED:
                    if (self.path / name).exists():
                        (self.path / name).rename(kept / name)
        for name, content in new.items():
            self.write(name, content)

    def update(self, manifest: dict[str, Any]) -> None:
        """Record the points that searches have proposed since `begin`."""
        self.write("manifest.json", files.encode(manifest))

    def write(self, name: str, content: bytes) -> None:
        with files.writing(self.path):
            files.write(self.path / name, content)


def _yaml(document: dict[str, Any]) -> bytes:
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    stream = io.BytesIO()
    yaml.dump(document, stream)
    return stream.getvalue()

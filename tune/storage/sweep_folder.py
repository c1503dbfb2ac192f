"""A sweep's own folder in the store: its file, its manifest, its tables, and their history."""

import io
import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML

from seqml.config.fields import choices
from seqml.errors import InputError
from tune.records.manifest import Manifest
from tune.storage import files
from tune.storage.migrations.manifests import migrate_manifest

MANIFEST = "manifest.json"
JOURNAL = "pins.log"
"""Pins that the manifest does not have yet. Rewriting that for each trial would be too slow."""
LAUNCH_PATHS = "whereabouts.json"
"""Where its latest run found its data, files and code."""
HOLDER = "holder.json"
CANCELLED = "cancelled.log"
"""A cell's number on each line. It is appended to, so that two orders at once lose neither."""

DERIVED = (
    *(f"{name}.csv" for name in ("trials", "summary", "points")),
    *(f"{name}.parquet" for name in ("summary", "points", "primary", "effects", "orders", "decay")),
    *("optuna.db", "report.html", "figures"),
)


class Damaged(InputError):
    """A manifest cannot be read."""


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def manifest(self) -> Manifest:
        """Read the manifest. For its pins, use `Store.manifest`."""
        path = self.path / MANIFEST
        journal = files.read_bytes(self.path / JOURNAL) or b""  # first, since it goes once it is in the other
        if not path.exists():
            names = sorted(file.parent.name for file in self.path.parent.glob(f"*/{MANIFEST}"))
            raise InputError(
                f"There is no sweep {self.path.name!r} in {self.path.parent}. "
                f"{choices(self.path.name, names)}"
            )
        try:
            manifest = Manifest.model_validate(files.read_checked(path, migrate_manifest))
        except ValidationError:
            raise Damaged(
                f"{path} is damaged. Run the sweep again to rebuild it from the stored trials."
            ) from None
        manifest.results.update(re.findall(r"(?m)^(\w+) (\w{32})$", journal.decode(errors="replace")))
        return manifest

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder, as the sweep's only controller."""
        holder = self.path / HOLDER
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
            self.write(holder.name, files.encode(me | {"reserves": True}))
            yield
        finally:
            with files.writing(self.path):
                holder.unlink(missing_ok=True)
            lock.release()

    def begin(self, document: dict[str, Any], manifest: Manifest, earlier: Manifest | None) -> None:
        """Record what is about to run. `earlier` is the manifest that it replaces, if that can be read."""
        if earlier and (self.path / JOURNAL).exists():
            self.update(earlier)
        self.write("sweep.yaml", to_yaml(document))
        self.update(manifest)

    def is_of(self, document: dict[str, Any]) -> bool:
        return files.read_bytes(self.path / "sweep.yaml") == to_yaml(document)

    def archive(self, earlier: Manifest | None) -> None:
        """Keep the sweep's file and manifest in history/, and move its tables and report there."""
        with files.writing(self.path):
            old = {name: files.read_bytes(self.path / name) for name in ("sweep.yaml", MANIFEST)}
            if not any(old.values()):
                return
            old |= {MANIFEST: files.encode_checked(earlier.as_stored())} if earlier else {}
            kept = files.next_folder(self.path / "history")
            for name, content in old.items():
                files.write(kept / name, content or b"")
            if cancelled := files.read_bytes(self.path / CANCELLED):
                files.write(kept / CANCELLED, cancelled)
            for name in DERIVED:
                if (self.path / name).exists():
                    (self.path / name).rename(kept / name)

    def update(self, manifest: Manifest) -> None:
        """Write the manifest, which has every pin of the journal."""
        content = files.encode_checked(manifest.as_stored())
        if content != files.read_bytes(self.path / MANIFEST):
            self.write(MANIFEST, content)
        with files.writing(self.path):
            (self.path / JOURNAL).unlink(missing_ok=True)

    def pin(self, pins: dict[str, str]) -> None:
        with files.writing(self.path), (self.path / JOURNAL).open("a") as journal:
            journal.writelines(f"{trial_id} {checksum}\n" for trial_id, checksum in pins.items())

    def write(self, name: str, content: bytes) -> None:
        with files.writing(self.path):
            files.write(self.path / name, content)


def to_yaml(document: dict[str, Any]) -> bytes:
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    stream = io.BytesIO()
    yaml.dump(document, stream)
    return stream.getvalue()

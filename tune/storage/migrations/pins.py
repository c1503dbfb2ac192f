"""The pins of a sweep of the first release, which recorded none."""

import csv
import io
from pathlib import Path

from tune.records.manifest import Manifest
from tune.storage import files
from tune.storage.migrations.checksums import InferredChecksums
from tune.storage.trial_folder import TrialFolder


def migrate_pins(manifest: Manifest, sweep: Path, trials: Path) -> Manifest:
    """Pin the results that the sweep's trials.csv names, or else the latest that the first release stored."""
    if "results" in manifest.model_fields_set:
        return manifest
    rows = _read_table(sweep / "trials.csv")
    listed = {row for row in rows if row[1] != "failed"}
    ended = {trial_id for trial_id, status, _ in rows if status != "pending"}
    pins = {}
    for trial_id in manifest.trial_ids():
        folder = TrialFolder(trials / trial_id)
        results = list(folder.results())
        named = [file for file in results if (trial_id, file.status, file.provenance.get("code")) in listed]
        if candidates := named or [file for file in results if isinstance(file.sha256, InferredChecksums)]:
            pins[trial_id] = candidates[0].checksum
        elif trial_id in ended or folder.latest_is_unreadable():
            pins[trial_id] = "unreadable"
    return manifest.model_copy(update={"results": pins})


def _read_table(path: Path) -> set[tuple[str | None, str | None, str | None]]:
    """Return each row's trial id, status and hash of seqml's code."""
    table = (files.read_bytes(path) or b"").decode(errors="replace")
    csv.field_size_limit(max(csv.field_size_limit(), len(table)))  # an error text may fill megabytes
    rows = csv.DictReader(io.StringIO(table, newline=""))
    return {(row.get("trial_id"), row.get("status"), row.get("code")) for row in rows}

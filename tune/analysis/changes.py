"""A sweep's versions, and what changed in each."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from seqml.errors import InputError
from tune.analysis.contents import Contents, contents, merge_contents
from tune.analysis.frames import to_frame
from tune.records.manifest import Manifest
from tune.records.wording import count, show
from tune.spec.yaml_text import parse
from tune.storage import files
from tune.storage.store import Store
from tune.storage.sweep_folder import MANIFEST, Damaged
from tune.storage.versions import Version, versions

COLUMNS: dict[str, Any] = {"version": str, "until": str, "cells": "Int64", "trials": "Int64", "changes": str}


@dataclass(frozen=True)
class _State:
    manifest: Manifest
    document: dict[str, Any] | None
    contents: Contents


def version_table(store: Store, sweeps: list[str]) -> pd.DataFrame:
    return to_frame([row for sweep in sweeps for row in _rows(store, sweep)], COLUMNS)


def _rows(store: Store, sweep: str) -> Iterator[dict[str, Any]]:
    before = None
    for version in versions(store, sweep):
        row: dict[str, Any] = {"version": version.name}
        if version.number is not None:
            replaced = (version.folder.path / MANIFEST).stat().st_mtime
            row["until"] = time.strftime("%Y-%m-%d %H:%M", time.localtime(replaced))
        try:
            manifest = version.manifest()
        except Damaged:
            yield row | {"changes": "its manifest is damaged"}
            continue
        now = _State(manifest, _document(version), merge_contents(contents(store, manifest)))
        row |= {"cells": len(manifest.cells), "trials": len(manifest.trial_ids())}
        yield row | {"changes": before and "; ".join(_changes(before, now))}
        before = now


def _changes(old: _State, new: _State) -> list[str]:
    changes = []
    if old.document and new.document:
        for key in old.document | new.document:
            was, now = (
                _text(document[key]) if key in document else "unset"
                for document in (old.document, new.document)
            )
            if was != now:
                changes.append(f"{key} from {was} to {now}")
    edited = (named for named, digest in new.contents.items() if old.contents.get(named, digest) != digest)
    changes += dict.fromkeys(f"the {named.kind} {named.name} changed" for named in edited)
    pins = new.manifest.results
    if again := sum(pins.get(trial_id, pin) != pin for trial_id, pin in old.manifest.results.items()):
        changes.append(f"{count(again, 'trial')} computed again")
    fresh = {*new.manifest.trial_ids()} - {*old.manifest.trial_ids()}
    return changes or [count(len(fresh), "new trial")]


def _document(version: Version) -> dict[str, Any] | None:
    """Return its sweep file with dotted keys, as overrides spell them."""
    with suppress(InputError):
        document = parse(files.read_bytes(version.folder.path / "sweep.yaml") or b"", "sweep.yaml")
        if isinstance(document, dict):
            return {key: value for key, value in _dotted(document) if key != "name"}
    return None


def _dotted(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, dict) and value:
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _text(value: Any) -> str:
    return f"[{', '.join(map(_text, value))}]" if isinstance(value, list) else show(value)

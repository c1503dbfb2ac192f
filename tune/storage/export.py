"""A store of its own for one sweep."""

import shutil
from contextlib import suppress
from pathlib import Path

from seqml.errors import InputError
from tune.records.manifest import Manifest
from tune.records.results import IF_MISSING
from tune.storage import files
from tune.storage.inventory import TOP, inventory, listing
from tune.storage.launch_paths import LaunchPaths
from tune.storage.needs import Keys
from tune.storage.result_file import RESULT, WEIGHTS, ResultFile
from tune.storage.store import Store
from tune.storage.sweep_folder import CANCELLED
from tune.storage.versions import Version

UNFINISHED = "unfinished-export"
"""The new store is built in this folder, and its sweep is the last to move out."""


def export(version: Version, target: Path) -> None:
    manifest = version.manifest()
    work = target / UNFINISHED
    if any(entry.name != UNFINISHED for entry in listing(target)) or work.is_symlink():
        raise InputError(f"{target} is not empty. Export to a new folder.")
    if (lock := files.try_lock(work)) is None:
        raise InputError(f"Another export is writing to {target}.")
    new = Store(work / "store")
    try:
        shutil.rmtree(new.root, ignore_errors=True)
        _fill(new, version, manifest)
        for top in reversed(TOP):
            if (new.root / top).exists():
                (new.root / top).rename(target / top)
    except OSError as error:
        raise InputError(f"Cannot export to {target}: {error}") from None
    finally:
        shutil.rmtree(work, ignore_errors=True)
        lock.release()


def _fill(new: Store, version: Version, manifest: Manifest) -> None:
    store, folder = version.store, new.sweep(version.sweep)
    for name in ("sweep.yaml", CANCELLED):
        if content := files.read_bytes(version.folder.path / name):
            _put(folder.path / name, content)
    paths = LaunchPaths.read(version.folder)
    keys = {f"methods/{digest}" for digest in (paths.code if paths else ())}
    pins = {
        trial_id: manifest.results[trial_id]
        for trial_id in manifest.trial_ids()
        if trial_id in manifest.results
    }
    for trial_id, pin in pins.items():
        keys.update(
            Keys.of(store, _copy_result(store, new, trial_id, pin, manifest.keep)).kept(manifest.keep)
        )
    for owner in {"/".join(key.split("/")[:2]) for key in keys if not key.startswith("trials/")}:
        for entry in inventory(store, owner):
            if (
                entry.key in keys
                and entry.kind not in ("folder", "link")
                and "/__pycache__/" not in entry.path
            ):
                (new.root / entry.path).parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):
                    shutil.copyfile(store.root / entry.path, new.root / entry.path)
    folder.path.mkdir(parents=True, exist_ok=True)
    folder.update(manifest.model_copy(update={"results": pins}))


def _copy_result(store: Store, new: Store, trial_id: str, pin: str, keep: str) -> ResultFile:
    """Copy a result to the new store.

    Another sweep may supersede it meanwhile. Its result.json is the first to go, so that is read last.
    """
    fault = f"The result of trial {trial_id} is missing or damaged: {IF_MISSING}."
    for _ in range(2):
        if (file := store.trial(trial_id).result(pin)) is None:
            break
        names = [name for name in file.sizes if name != WEIGHTS or keep != "none"]
        for name in (*names, RESULT):
            if (content := files.read_bytes(file.folder / name)) is not None:
                _put(new.trial(trial_id).path / name, content)
        copy = new.trial(trial_id).result(pin)
        if copy and not copy.damaged(thorough=True):
            return file
    raise InputError(f"{fault} Nothing was exported.")


def _put(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)

"""A store of their own for some sweeps, which names no folder of this machine and from which they run."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Self, get_args

from seqml.config.data_options import parse as parse_name
from seqml.config.keys import flatten
from seqml.errors import InputError
from tune.records.manifest import Keep, Manifest
from tune.records.results import IF_MISSING
from tune.spec.yaml_text import parse
from tune.storage import files
from tune.storage.inventory import OF_A_SWEEP, TOP, inventory, listing
from tune.storage.launch_paths import LaunchPaths
from tune.storage.needs import Keys
from tune.storage.portable import Input, Renaming, inputs
from tune.storage.result_file import RESULT, WEIGHTS, ResultFile
from tune.storage.store import Store
from tune.storage.stored_trial import stored_asset
from tune.storage.sweep_folder import CANCELLED, to_yaml
from tune.storage.versions import Version

UNFINISHED = "unfinished-export"
"""The new store is built in this folder, and its sweeps are the last to move out."""


@dataclass(frozen=True)
class _Sweep:
    version: Version
    manifest: Manifest
    keep: Keep
    results: list[ResultFile]
    inputs: set[Input]
    """As its own settings spell them. A result has the spelling of the sweep that computed it."""
    code: set[str]
    """The hashes of the user's code."""
    home: Path | None
    """The folder in which its code and files were looked for first."""

    @classmethod
    def read(cls, version: Version, keep: Keep) -> Self:
        manifest, paths = version.manifest(), LaunchPaths.read(version.folder)
        results = {
            trial_id: _pinned(version.store, trial_id, manifest.results[trial_id])
            for trial_id in manifest.trial_ids()
            if trial_id in manifest.results
        }
        used = {Input(parse_name(name)[0], None, is_data=True) for name in manifest.data}
        for cell in manifest.cells:
            for trial in (trial for trial in cell.trials if trial.trial_id in results):
                used.update(inputs(cell.settings_of(trial), results[trial.trial_id].provenance))
        code = {digest for file in results.values() if (digest := file.provenance.get("method_source"))}
        code.update(paths.code if paths else ())
        least = max(keep, manifest.keep, key=get_args(Keep).index)
        home = (paths.beside or paths.working) if paths else None
        return cls(version, manifest, least, list(results.values()), used, code, home)


def export(versions: Sequence[Version], target: Path, keep: Keep = "stages") -> None:
    """Write the store. It has no more weights than `keep` and each sweep's own `keep` allow."""
    names = [version.sweep for version in versions]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"An export holds one version of {twice!r}. Export the other to a second folder.")
    sweeps = [_Sweep.read(version, keep) for version in versions]
    work = target / UNFINISHED
    if any(entry.name != UNFINISHED for entry in listing(target)) or work.is_symlink():
        raise InputError(f"{target} is not empty. Export to a new folder.")
    if (lock := files.try_lock(work)) is None:
        raise InputError(f"Another export is writing to {target}.")
    new = Store(work / "store")
    try:
        shutil.rmtree(new.root, ignore_errors=True)
        _fill(new, versions[0].store, sweeps)
        for top in reversed(TOP):
            if (new.root / top).exists():
                (new.root / top).rename(target / top)
    except OSError as error:
        raise InputError(f"Cannot export to {target}: {error}") from None
    finally:
        shutil.rmtree(work, ignore_errors=True)
        lock.release()


def naming_this_machine(versions: Sequence[Version], target: Path) -> Iterator[Path]:
    """Yield the exported files that still name one of the user's folders, as their own code may."""
    folders: set[Path | None] = {Path.home(), versions[0].store.root}
    for paths in filter(None, (LaunchPaths.read(version.folder) for version in versions)):
        folders |= {paths.working, paths.beside, paths.data}
    texts = [re.escape(os.fsencode(folder)) for folder in folders if folder and folder.name]
    pattern = re.compile(rb"(?:%b)\b" % b"|".join(texts))
    for path in sorted(target.rglob("*")):
        if path.is_file() and pattern.search(files.view(path) or b""):
            yield path.relative_to(target)


def _fill(new: Store, store: Store, sweeps: list[_Sweep]) -> None:
    results = {file.checksum: file for sweep in sweeps for file in sweep.results}
    stored = (inputs(flatten(file.config), file.provenance) for file in results.values())
    homes = [sweep.home for sweep in sweeps if sweep.home and sweep.home not in Path.home().parents]
    renaming = Renaming(set[Input]().union(*stored, *(sweep.inputs for sweep in sweeps)), homes)
    keys = {f"methods/{digest}" for sweep in sweeps for digest in sweep.code}
    for sweep in sweeps:
        keys.update(key for file in sweep.results for key in Keys.of(store, file).kept(sweep.keep))
    with_weights = {file.checksum for sweep in sweeps if sweep.keep != "none" for file in sweep.results}
    pins = {
        pin: _copy_result(store, new, file, pin in with_weights, renaming) for pin, file in results.items()
    }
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
    for sweep in sweeps:
        _write_sweep(new, sweep, {file.trial_id: pins[file.checksum] for file in sweep.results}, renaming)


def _write_sweep(new: Store, sweep: _Sweep, pins: dict[str, str], renaming: Renaming) -> None:
    old, folder = sweep.version.folder.path, new.sweep(sweep.version.sweep)
    _refuse_clashes(sweep, renaming)
    folder.path.mkdir(parents=True)
    keep = {} if sweep.keep == sweep.manifest.keep else {"keep": sweep.keep}
    if text := files.read_bytes(old / "sweep.yaml"):
        document = parse(text, str(old / "sweep.yaml"))
        document.pop("log_to", None)  # A reader need not have the author's trackers.
        _put(folder.path / "sweep.yaml", to_yaml(renaming.apply(document) | keep))
    if cancelled := files.read_bytes(old / CANCELLED):
        _put(folder.path / CANCELLED, cancelled)
    for source, name in _beside(new, sweep, renaming):
        (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder.path / name)
    folder.update(
        Manifest.model_validate(renaming.apply(sweep.manifest.as_stored()) | keep | {"results": pins})
    )


def _beside(new: Store, sweep: _Sweep, renaming: Renaming) -> Iterator[tuple[Path, PurePath]]:
    """Yield the copies of the user's code and files, each with the path that the sweep file finds it by."""
    for digest in sorted(sweep.code):
        for path in (new.methods / digest).rglob("*.py"):
            yield path, path.relative_to(new.methods / digest)
    for used in sweep.inputs:
        if not used.is_data and (asset := stored_asset(new, str(used.digest))):
            place = PurePath(renaming.names[used.spelling])
            for name in asset.names:
                yield asset.folder / name, place if asset.single else place / name


def _refuse_clashes(sweep: _Sweep, renaming: Renaming) -> None:
    """Refuse inputs that would take one another's name, or that of a file of the sweep's folder."""
    advice = "Rename it and run the sweep again, which computes nothing."
    taken: dict[tuple[PurePath, bool], str] = {}
    for spelling, is_data in sorted({(each.spelling, each.is_data) for each in sweep.inputs}):
        name = PurePath(renaming.names[spelling])
        other = taken.setdefault((name, is_data), spelling)
        if _digests(sweep.inputs, other).isdisjoint(_digests(sweep.inputs, spelling)) and other != spelling:
            raise InputError(f"{spelling} would have the same name as {other} in an export. {advice}")
        if not is_data and re.fullmatch("|".join(OF_A_SWEEP), str(name)):
            raise InputError(f"{spelling} has the name of one of seqml's files in an export. {advice}")


def _digests(used: Iterable[Input], spelling: str) -> set[str]:
    return {each.digest for each in used if each.spelling == spelling and each.digest}


def _pinned(store: Store, trial_id: str, pin: str) -> ResultFile:
    if (file := store.trial(trial_id).result(pin)) is None:
        raise _missing(trial_id)
    return file


def _copy_result(store: Store, new: Store, file: ResultFile, weights: bool, renaming: Renaming) -> str:
    """Copy a result to the new store, and return its checksum there.

    Another sweep may supersede it meanwhile. Its result.json is the first to go, so that is read last.
    """
    folder = new.trial(file.trial_id).path
    if folder.exists():  # Two of the sweeps report different results of the trial.
        folder = files.next_folder(folder / "superseded")
    names = [name for name in file.sizes if name != WEIGHTS or weights]
    for _ in range(2):
        source = _pinned(store, file.trial_id, file.checksum).folder
        for name in (*names, RESULT):
            if (content := files.read_bytes(source / name)) is not None:
                _put(folder / name, content)
        copy = ResultFile.read(folder, file.trial_id)
        if copy and copy.checksum == file.checksum and not copy.damaged(thorough=True):
            record = renaming.apply(files.read(folder / RESULT))
            if files.checksum(record) != file.checksum:
                _put(folder / RESULT, files.encode_checked(record))
            return files.checksum(record)
    raise _missing(file.trial_id)


def _missing(trial_id: str) -> InputError:
    return InputError(
        f"The result of trial {trial_id} is missing or damaged: {IF_MISSING}. Nothing was exported."
    )


def _put(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)

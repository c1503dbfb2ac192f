"""What a store's sweeps, and their earlier versions, need of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from seqml.errors import InputError
from tune.storage import files
from tune.storage.inventory import Entry, listing
from tune.storage.launch_paths import LaunchPaths
from tune.storage.reservations import reserved
from tune.storage.result_file import RESULT, WEIGHTS, ResultFile
from tune.storage.store import Store
from tune.storage.sweep_folder import JOURNAL, MANIFEST, Damaged, SweepFolder


@dataclass(frozen=True, slots=True)
class Keys:
    """The inventory's keys that go with a result."""

    checksum: str
    failed: bool
    always: tuple[str, ...]
    weights: tuple[str, ...]
    stages: tuple[str, ...]

    @classmethod
    def of(cls, store: Store, file: ResultFile) -> Self:
        folder, provenance = str(file.folder).removeprefix(f"{store.root}/"), file.provenance
        code = [f"methods/{digest}" for digest in [provenance.get("method_source")] if digest]
        assets = [f"files/{digest}" for digest in provenance.get("assets", {}).values()]
        stages = tuple(f"stages/{name}" for name in provenance.get("stages", ()))
        frozen = [f"files/{digest}" for digest in [provenance.get("frozen")] if digest]
        always = f"{folder}/{RESULT}", *code, *assets
        return cls(file.checksum, file.status == "failed", always, (f"{folder}/{WEIGHTS}", *frozen), stages)

    def kept(self, keep: str) -> list[str]:
        return [
            *self.always,
            *(self.weights if keep != "none" else ()),
            *(self.stages if keep == "stages" else ()),
        ]


class Needs:
    """The keys that sweeps need. It raises InputError if it cannot tell what some sweep reports.

    Given the keys of `stages`, it may be asked about those alone, and parses only results that may list one.
    """

    def __init__(self, store: Store, stages: set[str] | None = None) -> None:
        self.reserved: set[str] = set()
        self._store, self._stages = store, stages
        self._keepers: dict[str, str] = {}
        self._results = cache(lambda trial: [Keys.of(store, file) for file in store.trial(trial).results()])
        earlier = []
        for name, folder in _folders(store.root / "sweeps"):
            if name.startswith(".") and not (folder.path / MANIFEST).exists():
                continue
            paths = reserved(folder)  # first, since a sweep gives them up once it reports them
            self.reserved.update(paths)
            trials = [path.removeprefix("trials/") for path in paths if path.startswith("trials/")]
            self._keepers |= dict.fromkeys(
                [*paths, *(key for trial in trials for key in self._all(trial))], ""
            )
            self._keepers |= dict.fromkeys(self._of(name, folder, present=True), "")
            earlier += [
                (f"{name}@{n}", version) for n, version in _folders(folder.path / "history") if n.isdecimal()
            ]
        for name, folder in earlier:
            for key in self._of(name, folder, present=False):
                self._keepers.setdefault(key, name)

    def keeper(self, entry: Entry) -> str | None:
        """Return None if nothing needs it, "" if a present sweep does, or an earlier version that does."""
        keys = [entry.key, entry.owner]
        if entry.kind == "stages" and self._keepers.get(entry.key) != "":
            writer = str(files.header(self._store.root / entry.key).get("trial_id"))
            if f"trials/{writer}/" in self._keepers and self._is_unfinished(writer):
                keys.append(f"trials/{writer}/")
        return min((self._keepers[key] for key in keys if key in self._keepers), default=None)

    def _of(self, name: str, folder: SweepFolder, *, present: bool) -> Iterator[str]:
        signs = (MANIFEST, JOURNAL, "trials.csv") if present else (MANIFEST,)
        if not any((folder.path / file).exists() for file in signs):
            return  # it has not begun
        try:
            if not (folder.path / MANIFEST).exists():
                raise Damaged
            manifest = self._store.manifest_in(folder)
        except Damaged:
            raise InputError(
                f"{folder.path / MANIFEST} is damaged or missing, so what {name!r} reports is not known. "
                f"{'Run that sweep again, or f' if present else 'F'}orget it with `seqml remove`."
            ) from None
        paths = LaunchPaths.read(folder)
        yield from (f"methods/{digest}" for digest in (paths.code if paths else ()))
        for trial_id in {*manifest.trial_ids(), *manifest.results}:
            yield f"trials/{trial_id}/"
            pin = manifest.results.get(trial_id)
            if pin and self._lists_no_wanted_stage(trial_id):
                continue
            pinned = [result for result in self._results(trial_id) if result.checksum == pin]
            yield from (key for result in pinned for key in result.kept(manifest.keep))
            lost, to_run = pin and not pinned, present and all(result.failed for result in pinned)
            if lost or to_run:  # a damaged result may be repaired, and the next run takes what it finds
                yield from self._all(trial_id)

    def _all(self, trial_id: str) -> list[str]:
        keys = (key for result in self._results(trial_id) for key in result.kept("stages"))
        return [f"trials/{trial_id}", f"trials/{trial_id}/", *keys]

    def _lists_no_wanted_stage(self, trial_id: str) -> bool:
        folder = self._store.trial(trial_id).path
        if self._stages is None or (folder / "superseded").exists():
            return False
        texts = (files.read_bytes(folder / RESULT) or b"").decode(errors="replace").split('"')
        return self._stages.isdisjoint(f"stages/{text}" for text in texts if "/" in text)

    def _is_unfinished(self, trial_id: str) -> bool:
        resumable = (self._store.trial(trial_id).path / "checkpoint").exists()
        return resumable or all(result.failed for result in self._results(trial_id))


def _folders(parent: Path) -> Iterator[tuple[str, SweepFolder]]:
    if parent.is_symlink() and not parent.exists():
        raise InputError(f"{parent} is a link that leads nowhere, so what it reports is not known.")
    for entry in sorted(listing(parent), key=lambda entry: (len(entry.name), entry.name)):
        if entry.is_dir():
            listing(entry)  # refuses one that cannot be read
            yield entry.name, SweepFolder(Path(entry))
        elif entry.is_symlink():
            yield from _folders(Path(entry))

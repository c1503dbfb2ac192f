"""A sweep as it is, or as it was: NAME@N is the version in its history/N."""

from dataclasses import dataclass

from seqml.errors import InputError
from tune.records.manifest import Manifest
from tune.storage import files
from tune.storage.store import Store
from tune.storage.sweep_folder import Damaged, SweepFolder


@dataclass(frozen=True)
class Version:
    store: Store
    sweep: str
    number: int | None = None
    """None for the present one."""

    @property
    def name(self) -> str:
        return self.sweep if self.number is None else f"{self.sweep}@{self.number}"

    @property
    def folder(self) -> SweepFolder:
        present = self.store.sweep(self.sweep)
        return present if self.number is None else SweepFolder(present.path / "history" / str(self.number))

    def manifest(self) -> Manifest:
        try:
            return self.store.manifest_in(self.folder)
        except Damaged:
            if self.number is None:
                raise
            raise Damaged(f"The manifest in {self.folder.path} is damaged.") from None


def versions(store: Store, sweep: str) -> list[Version]:
    """List the sweep's versions, the oldest first and the present one last."""
    kept = files.numbered(store.sweep(sweep).path / "history")
    numbers = [int(path.name) for path in kept if (path / "manifest.json").exists()]
    return [Version(store, sweep, number) for number in (*numbers, None)]


def find_version(store: Store, name: str) -> Version:
    """Find a version by name. A sweep that really has the name comes before a version."""
    sweep, at, number = name.rpartition("@") if isinstance(name, str) else ("", "", "")
    if not at or name in (names := store.names()) or sweep not in names:
        return Version(store, name)
    earlier = {str(version.number): version for version in versions(store, sweep)[:-1]}
    if number not in earlier:
        known = f"Its latest earlier one is {[*earlier.values()][-1].name}" if earlier else "It never changed"
        raise InputError(
            f"There is no sweep {name!r:.250}, and {sweep!r} has no such version. {known}. "
            "`seqml table NAME --versions` lists a sweep's versions."
        )
    return earlier[number]

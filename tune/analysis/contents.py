"""What stood behind the names in a sweep's settings when it ran: its data, files and the user's code."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from seqml.plugins.assets import paths_in
from tune.analysis.cell_results import data_names
from tune.records.manifest import CellEntry, Manifest
from tune.records.results import Origin
from tune.records.wording import show
from tune.storage.store import Store

SHOWN_DIGITS = 8


class NamedInput(NamedTuple):
    kind: str
    """It is "data", "file" or "code"."""
    name: str
    size: int | None = None
    """A data set has a fingerprint for each image size."""


Contents = dict[NamedInput, str]
"""The start of each one's hash."""


def contents(store: Store, manifest: Manifest) -> list[Contents]:
    """Return the contents of each cell.

    A name means one thing throughout a sweep, so one result of each point tells.
    """

    @cache
    def origin(trial_id: str) -> Origin:
        return store.trial(trial_id).reported(manifest.results.get(trial_id)).origin

    def of(cell: CellEntry) -> Contents:
        digests, seen = Contents(), set()
        for trial in cell.trials:
            if trial.point not in seen and (
                (source := origin(trial.trial_id)).fingerprints or source.sources
            ):
                seen.add(trial.point)
                point = cell.search.points[trial.point or 0].settings if cell.search else {}
                digests |= {
                    named: digest[:SHOWN_DIGITS]
                    for named, digest in _named_inputs(cell.settings | point, source)
                }
        return digests

    return [of(cell) for cell in manifest.cells]


def merge_contents(cells: list[Contents]) -> Contents:
    return {named: digest for cell in cells for named, digest in cell.items()}


def _named_inputs(settings: Mapping[str, Any], origin: Origin) -> Iterator[tuple[NamedInput, str]]:
    names = dict.fromkeys([*data_names(settings), *settings.get("unseen", ())])
    for name, fingerprint in zip(names, origin.fingerprints, strict=False):
        yield NamedInput("data", name, settings.get("image_size")), fingerprint
    for key, digest in origin.sources:
        yield NamedInput("code", show(settings.get(key))), digest
    for place, digest in origin.assets:
        key = place.partition("[")[0]
        yield NamedInput("file", paths_in(key, settings.get(key)).get(place, place)), digest


def unify_names(manifest: Manifest, current: Contents, earlier: Contents) -> Manifest:
    """Return the manifest with its data and files named as earlier sweeps name the same content."""
    spellings = {(kind, digest): name for (kind, name, _), digest in reversed(earlier.items())}
    taken = {named.name for named in current}
    names: dict[str, str] = {}
    for named, digest in current.items():
        first = spellings.get((named.kind, digest))
        if named.kind != "code" and earlier.get(named) != digest and first and first not in taken:
            names[named.name] = first
            taken.add(first)
    if not names:
        return manifest

    def spelt(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [spelt(key, item) for item in value]
        can_name = key in ("dataset", "domains", "unseen") or "." in key
        return names.get(value, value) if can_name and isinstance(value, str) else value

    manifest = manifest.model_copy(deep=True)
    points = [point.settings for cell in manifest.cells if cell.search for point in cell.search.points]
    for settings in (manifest.baseline, *(cell.settings for cell in manifest.cells), *points):
        settings.update({key: spelt(key, value) for key, value in settings.items()})
    return manifest

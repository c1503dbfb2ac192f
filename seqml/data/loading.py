"""Loading a data set, wherever it comes from."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from seqml.config.data_options import parse, unsliced
from seqml.data.cache import cached, uncached
from seqml.data.catalog import PUBLISHED, lake_split, published_split, resembles
from seqml.data.dataset import Dataset
from seqml.data.download import download
from seqml.data.locate import Location, at_path, locate
from seqml.data.slices import sliced
from seqml.data.source import Reading
from seqml.data.sources.objects import class_datasets, published_set, read_objects
from seqml.data.sources.synthetic import SYNTHETIC, synthetic_source
from seqml.errors import InputError

Root = str | os.PathLike[str] | Mapping[str, object] | None
"""A data folder, or a mapping from names to paths, dataset objects or loaded data sets."""


def load(name: str, image_size: int, root: Root = None) -> Dataset:
    """The data set of this name or path, downloaded and decoded first if need be."""
    found = _find(name, root)
    if found is None:
        return sliced(name, cached(unsliced(name), synthetic_source(parse(name)[0]), image_size))
    if not isinstance(found, Location):
        return from_object(name, found, image_size)
    _download(found, root)
    return sliced(name, _decoded(unsliced(name), found, image_size))


def _decoded(name: str, found: Location, image_size: int) -> Dataset:
    try:
        dataset = cached(name, found.source(name), image_size)
        classes = [label for split in dataset.splits.values() for label in split.classes]
        if found.sure or resembles(str(found.known), classes):
            return _marked(dataset, found.known, found.lake)
        if found.sought:
            raise InputError(f"Its classes, such as {classes[0]}, are not the published ones.")
    except InputError as error:
        if not found.sought:
            raise
        fetching = f" To download it instead, run `seqml data fetch {found.known}` with no data folder."
        way = fetching if PUBLISHED[str(found.known)].archives else ""
        raise InputError(
            f"{found} looks like {found.known}, and cannot be used as it.{way} {error}"
        ) from error
    return dataset


def fetch(name: str, root: Path | None) -> str:
    """Downloads what is absent, and says where the data set is."""
    found = _find(name, root)
    if not isinstance(found, Location):
        return "generated when it is first used"
    _download(found, root)
    return f"at {found}"


def pending_download(name: str, root: Root = None) -> str | None:
    """One line on what `load` would download, or None if it needs no network."""
    found = _find(name, root)
    if not isinstance(found, Location) or not found.absent:
        return None
    megabytes = sum(archive.megabytes for archive in found.absent)
    return f"{name}: about {megabytes:,} MB from {' and '.join(archive.url for archive in found.absent)}"


def from_object(name: str, obj: object, image_size: int) -> Dataset:
    """A data set from a map-style or torchmeta dataset, or from a mapping with one for each split."""
    (base, options), whole = parse(name), unsliced(name)
    if not isinstance(obj, Dataset):
        dataset = uncached(whole, Reading(read_objects(whole, obj, options.label)), image_size)
        return sliced(name, _marked(dataset, base if base in PUBLISHED else published_set(whole, obj)))
    asked = name if obj.cut_from else whole
    if asked not in (base, obj.name):
        raise InputError(
            f"The data set {base} is already loaded. Give its options when you load it: {name!r}."
        )
    if obj.kind == "images" and (size := obj.splits["train"].images.shape[1]) != image_size:
        raise InputError(f"The data set {name} was loaded at {size} pixels, but image_size is {image_size}.")
    if obj.cut_from:
        return replace(obj, name=name)
    return sliced(name, _marked(replace(obj, name=whole), base))


def _find(name: str, root: Root) -> object:
    """A Location, the user's object, or None for a generated domain."""
    name = parse(name)[0]
    if isinstance(root, Mapping) and name in root:
        given = root[name]
        if isinstance(given, str | os.PathLike):
            return at_path(Path(given).expanduser(), name)
        if not isinstance(given, Dataset):
            class_datasets(name, given)
        return given
    if name in SYNTHETIC:
        return None
    try:
        return locate(name, _folder(root))
    except InputError as error:
        if isinstance(root, Mapping):
            raise InputError(f"{error} The names in `data` are: {', '.join(map(str, root))}.") from error
        raise


def _download(location: Location, root: Root) -> None:
    for archive in location.absent:
        download(archive, _folder(root))


def _folder(root: Root) -> Path | None:
    """Where names are looked up. Those that a mapping leaves out are looked up as usual."""
    folder = os.environ.get("SEQML_DATA") if isinstance(root, Mapping) else root
    if not isinstance(folder, str | os.PathLike | None):
        raise InputError(
            f'`data` is a folder, or a mapping such as {{"mine": {type(folder).__name__}(...)}}.'
        )
    return Path(folder).expanduser() if folder else None


def _marked(dataset: Dataset, known: str | None, lake: bool = False) -> Dataset:
    if known not in PUBLISHED or dataset.kind != "images":
        return dataset
    counts = [count for split in dataset.splits.values() for count in split.counts]
    full = PUBLISHED[known]
    subset, theirs = (
        len(counts) < full.classes or sum(counts) < full.images,
        lake_split() if lake else published_split(known) if full.archives else {},
    )
    own = any(
        theirs.get(label, part) != part for part, split in dataset.splits.items() for label in split.classes
    )
    return replace(dataset, published=known, subset=subset, own_split=own)

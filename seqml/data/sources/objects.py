"""Data sets that are Python objects: torchmeta's, and any map-style dataset of (item, label)."""

from collections.abc import Iterator, Mapping, Sized
from functools import partial
from typing import Any

from PIL import Image, ImageOps

from seqml.config.data_options import parse
from seqml.data.items import as_item
from seqml.data.pixels import picture
from seqml.data.source import Sample
from seqml.data.sources.files import reading
from seqml.data.sources.tables import label_text
from seqml.data.splitting import split_named
from seqml.errors import InputError

_CLASSES = {
    "OmniglotClassDataset": "omniglot",
    "CIFARFSClassDataset": "cifar-fs",
    "MiniImagenetClassDataset": "miniimagenet",
    "CUBClassDataset": "cub",
}


def class_datasets(name: str, source: object) -> dict[str, Any]:
    """The dataset of each split. A single one, which is yet to be split, has an empty key."""
    found: dict[str, Any] = {}
    for key, value in source.items() if isinstance(source, Mapping) else [("", source)]:
        split = split_named(str(key), further=True) or ""
        if isinstance(source, Mapping) and (not split or split in found):
            raise InputError(f"The data set {name} has the key {key!r}. Give train, val and test, once each.")
        # A CombinationMetaDataset holds its ClassDataset.
        holds = hasattr(value, "num_classes_per_task") or not isinstance(value, Sized)
        found[split] = value = getattr(value, "dataset", value) if holds else value
        if not _by_class(value) and (isinstance(value, str | bytes) or not _is_map_style(value)):
            raise InputError(
                f"The data set {name} is given as a {type(value).__name__}. Give a path, a map-style "
                "dataset of (input, label), a torchmeta ClassDataset or CombinationMetaDataset, or a mapping "
                "of train, val and test to those."
            )
    return found


def _is_map_style(dataset: object) -> bool:
    return isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")


def _by_class(dataset: Any) -> bool:
    """Whether an item is a class, as in torchmeta. Other datasets may have `num_classes` too."""
    if not hasattr(dataset, "num_classes"):
        return False
    return not _is_map_style(dataset) or not len(dataset) or not isinstance(dataset[0], tuple | Mapping)


def published_set(name: str, source: object) -> str | None:
    """The published set that all of its objects are torchmeta's classes for, if any."""
    datasets = class_datasets(name, source).values()
    return next((known for kind, known in _CLASSES.items() if all(_is_a(d, kind) for d in datasets)), None)


def read_objects(name: str, source: object, label: str | None) -> Iterator[Sample]:
    datasets = class_datasets(name, source)
    if len({id(dataset) for dataset in datasets.values()}) < len(datasets):
        raise InputError(f"The data set {name} has the same object for two splits.")
    for split, dataset in datasets.items():
        images = _classes(name, dataset, split) if _by_class(dataset) else _items(name, dataset, split, label)
        yield from (Sample(split, *image, split and "the objects that were given") for image in images)


def _items(name: str, dataset: Any, split: str, label: str | None) -> Iterator[tuple[str, Any, str]]:
    """A label is a place in its `classes`, if it has them: torchvision numbers each folder's from 0."""
    key, inner = label or "label", dataset
    inputs = [given] if (given := parse(name)[1].input) else ["image", "img", "text", "features"]
    while hasattr(inner, "indices") and hasattr(inner, "dataset"):  # a Subset
        inner = inner.dataset
    names = getattr(inner, "classes", None) or getattr(getattr(inner, "features", {}).get(key), "names", ())
    for number in range(len(dataset)):
        origin = f"{number} of {f'{split} in ' * bool(split)}{name}"
        try:
            item = dataset[number]
        except Exception as error:  # The user's code, which may raise anything.
            yield (
                "",
                partial(_fail, f"Cannot read the item {origin}: {type(error).__name__}: {error}"),
                origin,
            )
            continue
        try:
            image, value = (
                (item[next((k for k in inputs if k in item), inputs[0])], item[key])
                if isinstance(item, Mapping)
                else item[:2]
            )
            own, content = label_text(value, names), as_item(image, origin)
        except (ValueError, TypeError, LookupError, RuntimeError) as error:
            raise InputError(f"Item {origin} should be (input, label): {error}.") from None
        yield own, content, origin


def _fail(message: str) -> Image.Image:
    raise InputError(message)


def _classes(name: str, dataset: Any, split: str) -> Iterator[tuple[str, Any, str]]:
    inverted = _is_a(dataset, "OmniglotClassDataset")
    # Indices from num_classes on are the class augmentations, which `rotations` replaces.
    for index, label in enumerate(_labels(dataset, split)):
        with reading(f"the class {label} of {name}"):
            examples = dataset[index]
        if not len(examples):
            raise InputError(f"The data set {name} has no images of the class {label}.")
        for number in range(len(examples)):
            origin = f"{number} of the class {label} in {name}"
            with reading(f"the image {origin}"):
                image = picture(examples[number][0], origin)
            yield label, ImageOps.invert(image) if inverted else image, origin


def _is_a(dataset: object, *class_names: str) -> bool:
    return any(base.__name__ in class_names for base in type(dataset).__mro__)


def _labels(dataset: Any, split: str) -> list[str]:
    """The classes' names as the files give them, or numbers where the object has no distinct names."""
    # The first part of these sets' labels is the archive or the superclass.
    start = int(_is_a(dataset, "OmniglotClassDataset", "CIFAR100ClassDataset"))
    labels = [
        "/".join(map(str, label[start:])) if isinstance(label, list | tuple) else label
        for label in getattr(dataset, "labels", ())
    ]
    if (
        all(isinstance(label, str) for label in labels)
        and len(set(labels)) == len(labels) == dataset.num_classes
    ):
        return labels
    return [f"{split or 'class'}-{index:05d}" for index in range(dataset.num_classes)]

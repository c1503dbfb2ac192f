"""torchmeta's data folders and dataset objects, read without torchmeta."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from seqml.data import layout
from seqml.data.dataset import SPLITS
from seqml.data.files import reading
from seqml.data.source import Sample
from seqml.errors import InputError
from seqml.extras import require

# Its folder for each set, and in that the HDF5 file and the class list of a split.
_FILES = {
    "omniglot": ("omniglot", "data.hdf5", "vinyals_{}_labels.json"),
    "cifar-fs": ("cifar100", "data.hdf5", "cifar-fs/{}_labels.json"),
    "miniimagenet": ("miniimagenet", "{}_data.hdf5", "{}_labels.json"),
    "cub": ("cub", "{}_data.hdf5", "{}_labels.json"),
}
_CLASSES = {
    "OmniglotClassDataset": "omniglot",
    "CIFARFSClassDataset": "cifar-fs",
    "MiniImagenetClassDataset": "miniimagenet",
    "CUBClassDataset": "cub",
}


def torchmeta_files(name: str, root: Path) -> list[Path]:
    """The HDF5 file and class list of each split in turn, if `root` is or holds torchmeta's folder."""
    if name in _FILES:
        subfolder, *patterns = _FILES[name]
        for folder in [root / subfolder] + [root] * (root.name == subfolder):
            paths = [folder / pattern.format(split) for split in SPLITS for pattern in patterns]
            if any(path.is_file() for path in paths[::2]):
                return paths
    return []


def read_files(name: str, paths: Sequence[Path]) -> Iterator[Sample]:
    require("hdf5", f"Reading {paths[0]}", "h5py")
    import h5py

    for split, data, labels in zip(SPLITS, paths[::2], paths[1::2], strict=True):
        try:
            with reading(labels):
                keys = json.loads(labels.read_bytes())
            with reading(data), h5py.File(data, "r", locking=False) as file:
                for key in keys:
                    parts = ["datasets", key] if isinstance(key, str) else key
                    for number, row in enumerate(file["/".join(parts)]):
                        image = row.tobytes() if row.ndim == 1 else Image.fromarray(row)
                        if name == "omniglot":
                            image = ImageOps.invert(image)  # torchmeta stores white ink on black.
                        label = "/".join(parts[1:])
                        yield Sample(split, label, image, f"{number} of {label} in {data}")
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{data} and {labels} are not as torchmeta writes them: {error}.") from error


def class_datasets(name: str, source: object) -> dict[str | None, Any]:
    """The ClassDataset of each split. A single one, which is yet to be split, has the key None."""
    found: dict[str | None, Any] = {}
    for key, value in source.items() if isinstance(source, Mapping) else [(None, source)]:
        split = layout.split_named(str(key))
        if isinstance(source, Mapping) and (split is None or split in found):
            raise InputError(f"The data set {name} has the key {key!r}. Give train, val and test, once each.")
        # A CombinationMetaDataset holds its ClassDataset.
        found[split] = value if hasattr(value, "num_classes") else getattr(value, "dataset", None)
        if not hasattr(found[split], "num_classes"):
            raise InputError(
                f"The data set {name} is given as a {type(value).__name__}. Give a path, a torchmeta "
                "ClassDataset or CombinationMetaDataset, or a mapping of train, val and test to those."
            )
    return found


def published_set(name: str, source: object) -> str | None:
    """The published set that all of its objects are torchmeta's classes for, if any."""
    datasets = class_datasets(name, source).values()
    return next((known for kind, known in _CLASSES.items() if all(_is_a(d, kind) for d in datasets)), None)


def read_objects(name: str, source: object) -> Iterator[Sample]:
    datasets = class_datasets(name, source)
    where = f"The data set {name}"
    if len({id(dataset) for dataset in datasets.values()}) < len(datasets):
        raise InputError(f"{where} has the same object for two splits.")
    labels = {split: _labels(dataset, split) for split, dataset in datasets.items()}
    if None in datasets:
        splits = layout.seeded_split(labels[None], where)
    else:
        splits = layout.check_splits(((str(s), label) for s in labels for label in labels[s]), where)
    for split, dataset in datasets.items():
        inverted = _is_a(dataset, "OmniglotClassDataset")
        # Indices from num_classes on are the class augmentations, which `rotations` replaces.
        for index, label in enumerate(labels[split]):
            with reading(f"the class {label} of {name}"):
                examples = dataset[index]
            if not len(examples):
                raise InputError(f"{where} has no images of the class {label}.")
            for number in range(len(examples)):
                origin = f"{number} of the class {label} in {name}"
                with reading(f"the image {origin}"):
                    image = _image(examples[number][0], origin)
                yield Sample(splits[label], label, ImageOps.invert(image) if inverted else image, origin)


def _is_a(dataset: object, *class_names: str) -> bool:
    return any(base.__name__ in class_names for base in type(dataset).__mro__)


def _labels(dataset: Any, split: str | None) -> list[str]:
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


def _image(value: Any, origin: str) -> Image.Image:
    """Accepts a Pillow image, an array with its channels last, or a tensor with its channels first."""
    if isinstance(value, Image.Image):
        return value
    is_tensor = hasattr(value, "detach")
    pixels = np.asarray(value.detach().cpu() if is_tensor else value)
    if pixels.ndim == 3 and (is_tensor or pixels.shape[2] not in (1, 3, 4)):
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.ndim not in (2, 3) or pixels.shape[2:] not in ((), (1,), (3,), (4,)) or not pixels.size:
        raise InputError(f"The image {origin} has the shape {pixels.shape}, which is not an image's.")
    if pixels.dtype.kind == "f" and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = np.rint(pixels * 255).astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise InputError(
            f"The image {origin} is neither uint8 nor between 0 and 1. "
            "Build the dataset without a normalising transform."
        )
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)

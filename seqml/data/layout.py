"""Which class and split each image of a folder or archive belongs to."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from seqml.data.dataset import SPLITS
from seqml.data.files import Entry
from seqml.data.source import Sample
from seqml.errors import InputError

# The second row cannot be decoded. It is listed so that such a photo is named, not passed over.
IMAGE_ENDINGS = (
    *(
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".png",
        ".bmp",
        ".gif",
        ".tif",
        ".tiff",
        ".webp",
        ".ppm",
        ".pgm",
        ".pbm",
    ),
    *(".heic", ".heif", ".avif", ".jxl", ".jp2"),
)
_SPLIT_FOLDERS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_EXPECTED = "Expected class/image, or train/class/image with val and test beside it."


def split_named(folder: str) -> str | None:
    return _SPLIT_FOLDERS.get(re.sub(r"^meta[-_ ]?", "", folder.strip().lower()))


def images_in(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.opener and entry.parts[-1].lower().endswith(IMAGE_ENDINGS)]


def seeded_split(classes: Collection[str], where: object) -> dict[str, str]:
    """Each class's split: 64, 16 and 20 percent, by a hash of its name and nothing else."""
    if len(classes) < len(SPLITS):
        raise InputError(f"{where} has too few classes to split into train, val and test: {len(classes)}.")
    order = sorted(
        classes, key=lambda name: hashlib.sha256(f"seqml:{name}".encode(errors="replace")).digest()
    )
    val, test = (max(1, round(share * len(order))) for share in (0.16, 0.2))
    return dict(
        zip(order, ["test"] * test + ["val"] * val + ["train"] * (len(order) - val - test), strict=True)
    )


def check_splits(pairs: Iterable[tuple[str, str]], where: object) -> dict[str, str]:
    """Each class's split, from (split, class) pairs that must cover every split and share no class."""
    splits: dict[str, str] = {}
    for split, label in sorted(set(pairs)):
        if splits.setdefault(label, split) != split:
            raise InputError(
                f"{where} has the class {label} in both {splits[label]} and {split}. "
                "Few-shot splits divide the classes, not the images of a class."
            )
    if missing := [split for split in SPLITS if split not in splits.values()]:
        raise InputError(
            f"{where} has no {' or '.join(missing)} split. Give train, val and test, "
            "or give all classes together and seqml splits them."
        )
    return splits


def check_no_empty_class(entries: Sequence[Entry], images: Sequence[Entry]) -> None:
    """Refuses a folder without images that lies among the class folders."""
    classes = {(image.container, image.parts[:-1]) for image in images}
    parents = {(container, parts[:-1]) for container, parts in classes}
    for entry in entries:
        folder = entry.parts[:-1] if entry.opener else entry.parts
        if folder and (entry.container, folder[:-1]) in parents and (entry.container, folder) not in classes:
            raise InputError(
                f"The class folder {entry.container}/{'/'.join(folder)} holds no images. Fill or remove it."
            )


def has_split_folders(images: Iterable[Entry]) -> bool:
    return any(len(image.parts) > 2 and split_named(image.parts[-3]) for image in images)


def read_folders(entries: Sequence[Entry], where: object) -> Iterator[Sample]:
    """The images of split/class/image or class/image, inside any number of wrapping folders."""
    images = images_in(entries)
    if not images:
        raise InputError(f"{where} holds no images. {_EXPECTED}")
    divided = has_split_folders(images)
    _check_shape(images, 3 if divided else 2)
    if divided:
        splits = check_splits(_split_folders(images), where)
    else:
        splits = seeded_split({image.parts[-2] for image in images}, where)
    check_no_empty_class(entries, images)
    return samples(((image, image.parts[-2]) for image in images), splits)


def samples(labelled: Iterable[tuple[Entry, str]], splits: Mapping[str, str]) -> Iterator[Sample]:
    for image, label in labelled:
        yield Sample(splits[label], label, image.read(), str(image))


def _check_shape(images: Sequence[Entry], depth: int) -> None:
    """Every image must lie `depth` levels below one and the same folder."""
    tops = [image.parts[:-depth] if len(image.parts) >= depth else None for image in images]
    usual = Counter(tops).most_common(1)[0][0]
    for image, top in zip(images, tops, strict=True):
        if top is None:
            raise InputError(f"The image {image} is in no class{' of a split' * (depth == 3)}. {_EXPECTED}")
        if top != usual and usual is not None:
            other = images[tops.index(usual)]
            raise InputError(f"The images {image} and {other} do not fit one layout. {_EXPECTED}")


def _split_folders(images: Iterable[Entry]) -> Iterator[tuple[str, str]]:
    folders: dict[str, str] = {}
    for image in images:
        folder, label = image.parts[-3:-1]
        split = split_named(folder)
        if split is None:
            raise InputError(f"The image {image} is under {folder}, which is not train, val or test.")
        if folders.setdefault(split, folder) != folder:
            raise InputError(f"{image.container} has two {split} folders: {folders[split]} and {folder}.")
        yield split, label

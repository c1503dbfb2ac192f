"""Sets that were published for classification: their labelled training images are the few-shot set."""

import re
from collections import defaultdict
from collections.abc import Sequence

from seqml.data.catalog import PUBLISHED, has_class
from seqml.data.source import Reading, Sample
from seqml.data.sources import layout
from seqml.data.sources.files import Entry
from seqml.data.sources.lists import part_of
from seqml.errors import InputError

_TRAINING = re.compile(r"(.*/)?(train|training|final_training/images)", re.IGNORECASE)


def read_training_part(name: str, given: str, entries: Sequence[Entry]) -> Reading | None:
    """None unless it has a training folder with all of its classes, as its makers leave it."""
    images, folders = layout.images_in(entries), defaultdict(list)
    for image in images:
        if (own := _class_folder(image)) and _TRAINING.fullmatch("/".join(own[:-1])):
            folders[own[:-1]].append(image)
    if not folders:
        return None
    top, chosen = max(folders.items(), key=lambda item: len(item[1]))  # Some copies hold it twice.
    classes = {image.parts[len(top)] for image in chosen}
    if not all(has_class(name, label) for label in classes) or any(
        _in_another_class(name, image, classes) for image in images
    ):
        return None
    for entry in entries:
        inside = entry.parts[: len(top)] == top and len(entry.parts) > len(top) + bool(entry.opener)
        if inside and entry.parts[len(top)] not in classes:
            folder = "/".join((str(entry.container), *entry.parts[: len(top) + 1]))
            raise InputError(f"The class folder {folder} holds no images. Fill or remove it.")
    left = len(images) - len(chosen)
    notes = (f"images outside {'/'.join(top)} are left out: {left:,}",) * bool(left)
    others = [entry for entry in entries if entry.opener and not layout.images_in([entry])]
    if listed := layout.read_lists(given, [*chosen, *_without_boxes(others)], PUBLISHED[name].no_splits):
        return listed._replace(notes=(*notes, *listed.notes))
    # Kaggle's GTSRB drops the leading zeros, and a class's split follows from its name.
    width = 5 * (top[-1].lower() == "train")
    labels = {label: label.zfill(width) if label.isdecimal() else label for label in classes}
    return Reading([Sample("", labels[i.parts[len(top)]], i.read, str(i)) for i in chosen], notes)


def _class_folder(image: Entry) -> tuple[str, ...]:
    folder = image.parts[:-1]
    return folder[:-1] if folder and folder[-1].lower() == "images" else folder


def _in_another_class(name: str, image: Entry, classes: set[str]) -> bool:
    """Then the folders divide the classes, and are the user's split."""
    folder = _class_folder(image)
    if not folder or folder[-1] in classes:
        return False
    return has_class(name, folder[-1]) or (folder == image.parts[:-1] and layout.has_split_folders([image]))


def _without_boxes(files: Sequence[Entry]) -> Sequence[Entry]:
    """GTSRB's own tables divide images. They have no validation part, so a user's cuts of them differ."""
    boxes = []
    for entry in files:
        if entry.parts[-1].lower().endswith(".csv"):
            with entry.open() as file:
                boxes += [entry] * (b"Roi.X1" in file.read(200))
    return files if "val" in map(part_of, boxes) else [entry for entry in files if entry not in boxes]

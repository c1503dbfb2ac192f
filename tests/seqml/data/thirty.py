"""Thirty classes of four images, ten in each split, in the forms that researchers hold them."""

import io
import json

import numpy as np

from tests.seqml.data.makers import class_files, noise

CLASSES = [f"k{n:02}" for n in range(30)]
SPLITS = {"train": CLASSES[:10], "val": CLASSES[10:20], "test": CLASSES[20:]}
FOLDERS = class_files(CLASSES, "images/", count=4)
FLAT = {
    f"images/{name.removeprefix('images/').replace('/', '_')}": content for name, content in FOLDERS.items()
}
DIVIDED = {
    f"{split}/{name}": content
    for split in SPLITS
    for name, content in class_files(SPLITS[split], count=4).items()
}


def lists(name, content):
    """A file for each split. `content` takes its classes."""
    texts = {name.format(split): content(classes) for split, classes in SPLITS.items()}
    return {
        file: (text if isinstance(text, str) else json.dumps(text)).encode() for file, text in texts.items()
    }


def rows(header, line):
    """A line for each image: `line` takes its class `k`, its number `n` and its class's place `i`."""
    return lambda classes: (
        header + "".join(line.format(k=k, n=n, i=i) for i, k in enumerate(classes) for n in range(4))
    )


def arrays(classes=CLASSES):
    return np.array([noise((k, n)) for k in classes for n in range(4)]), np.repeat(classes, 4)


def npz(**named):
    np.savez_compressed(file := io.BytesIO(), **named)
    return file.getvalue()


def sizes(dataset):
    return [len(split.classes) for split in dataset.splits.values()]

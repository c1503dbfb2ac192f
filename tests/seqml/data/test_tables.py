"""Arrays, Parquet files and map-style datasets give the set that their images give as files."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset, TensorDataset

from seqml import InputError
from seqml.data import load
from tests.seqml.data.makers import encode, write
from tests.seqml.data.thirty import CLASSES, DIVIDED, FOLDERS, SPLITS, arrays, npz

X, Y = arrays()
NUMBERS, PARTS = np.arange(30).repeat(4), np.repeat([*SPLITS], 40)


def parquet(classes=CLASSES, label="label", **more):
    """As Hugging Face writes it: the labels are numbers, and their names are in the metadata."""
    images, labels = arrays(classes)
    columns = {
        "image": [{"bytes": encode(x), "path": None} for x in images],
        label: [*map(CLASSES.index, labels)],
    }
    described = {"info": {"features": {label: {"names": CLASSES, "_type": "ClassLabel"}}}}
    pq.write_table(
        pa.table(columns | more, metadata={"huggingface": json.dumps(described)}), file := io.BytesIO()
    )
    return file.getvalue()


WHOLE = {
    "names": {"set.npz": npz(images=X, labels=Y)},
    "numbers and names": {
        "set.npz": npz(x=X.transpose(0, 3, 1, 2) / 255, y=NUMBERS[:, None], classes=CLASSES)
    },
    "unnamed arrays": {"set/all.npz": npz(arr_0=X.astype(int), arr_1=Y.astype("S"))},
    "parquet": {"set.parquet": parquet()},
}
PARTED = {
    "a split array": {"set.npz": npz(images=X, labels=NUMBERS, split=PARTS)},
    "arrays for each": {
        "set.npz": npz(
            **{
                f"{s}_{k}": v
                for s in SPLITS
                for k, v in zip(("images", "labels"), arrays(SPLITS[s]), strict=True)
            }
        )
    },
    "files for each": {f"set/{s}.npz": npz(images=X[s == PARTS], labels=Y[s == PARTS]) for s in SPLITS},
    "a split column": {"set.parquet": parquet(split=PARTS)},
    "the hub's shards": {"set/README.md": b"", "set/preview.png": encode(X[0])}
    | {
        f"set/data/{part}-0000{n}-of-00002-{'abc'[len(part) - 3] * 16}.parquet": parquet(own[n::2])
        for part, own in SPLITS.items()
        for n in (0, 1)
    },
}


@pytest.fixture(scope="module")
def fingerprints(tmp_path_factory):
    return [
        load(str(write(tmp_path_factory.mktemp("set"), files)), 8).fingerprint for files in (FOLDERS, DIVIDED)
    ]


@pytest.mark.parametrize("form", WHOLE | PARTED)
def test_a_table_has_the_fingerprint_of_the_folder(tmp_path, fingerprints, form):
    write(tmp_path, (WHOLE | PARTED)[form])
    assert load("set", 8, tmp_path).fingerprint == fingerprints[form in PARTED]


def test_the_column_of_the_classes_can_be_named(tmp_path, fingerprints):
    write(tmp_path, {"set.parquet": parquet(label="fine_label", coarse_label=NUMBERS // 5)})
    with pytest.raises(InputError, match=r"\{name: set, label: fine_label\}"):
        load("set", 8, tmp_path)
    assert load("set[label=fine_label]", 8, tmp_path).fingerprint == fingerprints[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"set.npz": b"<html>"}, "Cannot read .*set.npz"),
        ({"set.parquet": b"<html>"}, "Cannot read .*set.parquet"),
        ({"set.npz": npz(images=X, labels=Y.astype(object))}, "Object arrays cannot be loaded"),
        ({"set.npz": npz(images=X.astype(object), labels=Y)}, "should hold numbers"),
        ({"set.npz": npz(images=X, labels=Y[1:])}, "120 rows, and labels"),
        ({"set.npz": npz(images=X, labels=np.eye(30)[NUMBERS])}, r"of the shape \(120, 30\)"),
        ({"set.npz": npz(images=X, labels=NUMBERS - 1)}, "a label is -1"),
        ({"set.npz": npz(images=X - 0.5, labels=Y)}, "neither uint8 nor between 0 and 1"),
        ({"set.npz": npz(pixels=X, labels=Y)}, "cannot tell which are the inputs.* input: pixels"),
        ({"set.npz": npz(images=X, labels=Y, split=NUMBERS)}, "should be train, val or test"),
        ({"set/a.npz": npz(images=X, labels=Y), "set/b.npz": b""}, "may be two data sets"),
        ({"set.npz": npz(x_train=X, y_train=Y, x_test=X, y_test=Y)}, "k00 in both test and train.* split: "),
    ],
)
def test_a_table_that_will_not_do_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load("set", 8, write(tmp_path, files))


class Folder:
    """Like torchvision's ImageFolder, which numbers its own classes from 0."""

    num_classes = 10

    def __init__(self, classes):
        self.classes, (self.images, _) = classes, arrays(classes)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, number):
        return Image.fromarray(self.images[number]), number // 4


def test_a_map_style_dataset_has_the_fingerprint_of_the_folder(fingerprints):
    tensors = TensorDataset(torch.from_numpy(X).movedim(3, 1) / 255, torch.from_numpy(NUMBERS))
    forms = [
        (0, list(zip(X, Y, strict=True))),
        (0, [{"image": x, "label": y} for x, y in zip(X, Y, strict=True)]),
        (0, Subset(Folder(CLASSES), range(119, -1, -1))),
        (1, {part: Folder(own) for part, own in SPLITS.items()}),
        (1, {part: Subset(tensors, np.flatnonzero(part == PARTS)) for part in SPLITS}),
    ]
    for divided, given in forms:
        assert load("set", 8, {"set": given}).fingerprint == fingerprints[divided]
    with pytest.raises(InputError, match=r"Item 0 of set should be \(input, label\)"):
        load("set", 8, {"set": TensorDataset(torch.ones(2, 3, 8, 8))})

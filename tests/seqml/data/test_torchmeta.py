import json
import sys
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from PIL import Image

from seqml.data import from_object, load, pending_download
from seqml.errors import InputError
from tests.seqml.data.makers import (
    SPLITS,
    archives,
    class_files,
    contents,
    encode,
    noise,
    published_images,
    split_files,
    write,
)


def write_torchmeta(root, name):
    folder = root / ("cifar100" if name == "cifar-fs" else name)
    (folder / "cifar-fs" if name == "cifar-fs" else folder).mkdir(parents=True)
    for split in SPLITS:
        keys = []
        shared = name in ("omniglot", "cifar-fs")
        with h5py.File(folder / ("data.hdf5" if shared else f"{split}_data.hdf5"), "a") as file:
            for label, images in [(k[1], v) for k, v in published_images(name).items() if k[0] == split]:
                group = {"omniglot": "images_background", "cifar-fs": "superclass"}.get(name, "datasets")
                keys.append([group, *label.split("/")] if shared else label)
                if name == "cub":
                    rows = file.create_dataset(f"{group}/{label}", (3,), h5py.vlen_dtype(np.uint8))
                    for n, image in enumerate(images):
                        rows[n] = np.frombuffer(encode(image, "JPEG"), np.uint8)
                else:
                    file[f"{group}/{label}"] = ~np.stack(images[::-1]) if name == "omniglot" else images
        prefix = {"omniglot": "vinyals_", "cifar-fs": "cifar-fs/"}.get(name, "")
        (folder / f"{prefix}{split}_labels.json").write_text(json.dumps(keys))
    return folder


@pytest.mark.parametrize("name", ["omniglot", "cifar-fs", "miniimagenet", "cub"])
def test_a_torchmeta_folder_gives_the_originals(tmp_path, name):
    write_torchmeta(tmp_path / "torchmeta", name)
    for file, files in archives(name).items():
        write(tmp_path / "originals" / file, files)
    converted, original = (load(name, 20, tmp_path / folder) for folder in ("torchmeta", "originals"))
    assert (converted.fingerprint, contents(converted)) == (original.fingerprint, contents(original))


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("val_data.hdf5", b"<html>"),
        ("val_data.hdf5", None),
        ("val_labels.json", b'["x"]'),
        ("val_labels.json", b"["),
    ],
)
def test_a_damaged_torchmeta_file_is_named(tmp_path, file, content):
    path = write_torchmeta(tmp_path, "cub") / file
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(InputError, match=file):
        load("cub", 8, tmp_path)


def test_without_h5py_the_extra_is_named(tmp_path, monkeypatch):
    write_torchmeta(tmp_path, "cub")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"extra `hdf5`.* pip install .h5py>="):
        load("cub", 8, tmp_path)


class ClassDataset:
    def __init__(self, labels, transform=Image.fromarray):
        self.labels, self.num_classes, self.transform = labels, len(labels), transform

    def __len__(self):
        return 4 * self.num_classes  # As with three rotations.

    def __getitem__(self, index):
        return [(self.transform(noise((self.labels[index], n))), index) for n in range(2)]


def objects(transform=Image.fromarray):
    return {split: ClassDataset(labels, transform) for split, labels in SPLITS.items()}


def to_tensor(pixels):
    import torch

    return torch.from_numpy(pixels).permute(2, 0, 1) / 255


@pytest.mark.parametrize("transform", [Image.fromarray, np.asarray, to_tensor])
def test_objects_give_the_same_as_folders(tmp_path, transform):
    folder = load("mine", 6, write(tmp_path / "mine", split_files()).parent)
    combinations = {split: SimpleNamespace(dataset=value) for split, value in objects(transform).items()}
    for source in (objects(transform), combinations):
        dataset = from_object("mine", source, 6)
        assert (dataset.fingerprint, contents(dataset)) == (folder.fingerprint, contents(folder))


def test_a_single_object_gets_the_seeded_split(tmp_path):
    labels = list("jihgfedcba")
    folder = load(str(write(tmp_path / "mine", class_files(labels))), 8, None)
    assert contents(from_object("mine", ClassDataset(labels), 8)) == contents(folder)


def test_classes_without_distinct_names_are_kept_apart():
    dataset = from_object("mine", ClassDataset(["same"] * 10), 8)
    assert [split.counts for split in dataset.splits.values()] == [(2,) * 6, (2,) * 2, (2,) * 2]


def test_omniglot_objects_get_black_ink():
    class OmniglotClassDataset(ClassDataset):
        pass

    labels = [["images_background", "Greek", f"character0{n}"] for n in range(3)]
    dataset = from_object("omniglot", OmniglotClassDataset(labels, lambda _: Image.new("L", (8, 8), 0)), 8)
    assert dataset.splits["train"].images.min() == 255
    assert dataset.splits["train"].classes[0].startswith("Greek/")
    assert dataset.subset


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (objects(lambda pixels: pixels / 128 - 1), "without normalising it"),
        (objects(np.ravel), "shape"),
        (objects() | {"val": ClassDataset(["ant"])}, "ant in both"),
        (dict.fromkeys(SPLITS, ClassDataset(["same"] * 3)), "same object"),
        ({"train": ClassDataset(["a"]), "test": ClassDataset(["b"])}, "no val split"),
        (objects() | {"dev": ClassDataset(["x"])}, "key 'dev'"),
        ([1, 2], r"should be \(input, label\)"),
    ],
)
def test_an_unusable_object_is_refused(source, message):
    with pytest.raises(InputError, match=message):
        from_object("mine", source, 8)


def test_data_may_map_names_to_paths_and_objects(tmp_path, monkeypatch):
    loaded = from_object("loaded", objects(), 8)
    data = {"object": objects(), "path": write(tmp_path / "x.zip", split_files()), "loaded": loaded}
    monkeypatch.setenv("SEQML_DATA", str(tmp_path))
    for name in [*data, "x"]:
        assert pending_download(name, data) is None
        dataset = load(name, 8, data)
        assert (dataset.name, dataset.fingerprint) == (name, loaded.fingerprint)
    with pytest.raises(InputError, match="names in `data` are: object, path, loaded"):
        pending_download("objetc", data)
    with pytest.raises(InputError, match="loaded at 8 pixels"):
        load("loaded", 16, data)
    with pytest.raises(InputError, match="a mapping such as"):
        load("mine", 8, ClassDataset(["a"]))

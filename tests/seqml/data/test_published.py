import dataclasses
import os
import pickle
import zipfile
from collections import Counter, OrderedDict

import numpy as np
import pytest

from seqml.data import load, pending_download
from seqml.data.catalog import PUBLISHED, published_split
from seqml.data.sources.files import listing
from seqml.data.sources.pickles import read_pickle
from seqml.errors import InputError
from tests.seqml.data.makers import (
    archives,
    class_files,
    contents,
    encode,
    expected,
    published_images,
    split_files,
    write,
)

SIZES = {
    "omniglot": [1028, 172, 423],
    "miniimagenet": [64, 16, 20],
    "cifar-fs": [64, 16, 20],
    "cub": [100, 50, 50],
    "aircraft": [70, 15, 15],
}
each_set = pytest.mark.parametrize("name", SIZES)


@each_set
def test_the_shipped_splits_have_the_published_sizes(name):
    counts = Counter(published_split(name).values())
    assert [counts[split] for split in ("train", "val", "test")] == SIZES[name]
    assert counts.total() == PUBLISHED[name].classes


@each_set
def test_an_absent_set_is_downloaded_once(mirror, tmp_path, name):
    mirror.publish(name)
    root = write(tmp_path / "data", {"other/": b""})
    assert f"127.0.0.1:{mirror.server_port}" in pending_download(name, root)
    assert mirror.requests == []
    dataset = load(name, 32, root)
    assert contents(dataset) == expected(name)
    assert dataset.subset
    assert pending_download(name, root) is None
    load(name, 16, None)
    assert mirror.requests == list(archives(name))
    assert [path.name for path in root.iterdir()] == ["other"]


@each_set
@pytest.mark.parametrize("subfolder", [False, True])
@pytest.mark.parametrize("unpacked", [False, True])
def test_a_users_copy_is_taken_as_it_is(tmp_path, name, subfolder, unpacked):
    folder = tmp_path / name if subfolder else tmp_path
    for file, files in archives(name).items():
        write(folder if unpacked else folder / file, files)
    assert pending_download(name, tmp_path) is None
    assert contents(load(name, 32, tmp_path)) == expected(name)


@each_set
def test_class_folders_under_a_published_name_get_its_split(tmp_path, name):
    images = published_images(name)
    files = {
        f"{label if name == 'omniglot' else label.replace('/', '-')}/{n}.png": encode(pixels)
        for (_, label), group in images.items()
        for n, pixels in enumerate(group)
    }
    write(tmp_path / f"{name}.zip", files)
    assert contents(load(name, 32, tmp_path)) == {
        k: sorted(x.tobytes() for x in v) for k, v in images.items()
    }


def test_a_path_to_a_published_archive(tmp_path):
    ((file, files),) = archives("cifar-fs").items()
    dataset = load(str(write(tmp_path / file, files)), 32, None)
    assert contents(dataset) == expected("cifar-fs")
    assert dataset.subset


def test_only_the_absent_half_of_omniglot_is_downloaded(mirror, tmp_path):
    mirror.publish("omniglot")
    write(tmp_path / "data/omniglot/images_background.zip", archives("omniglot")["images_background.zip"])
    assert contents(load("omniglot", 32, tmp_path / "data")) == expected("omniglot")
    assert mirror.requests == ["images_evaluation.zip"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            lambda mirror: mirror.files.update({"CUB_200_2011.tgz": b"<html>Quota</html>"}),
            "fails its checksum",
        ),
        (lambda mirror: mirror.files.clear(), "404"),
        (lambda mirror: setattr(mirror, "cut", True), "Cannot download"),
    ],
)
def test_a_failed_download_keeps_nothing_and_says_where_a_copy_goes(mirror, tmp_path, cache, fault, message):
    mirror.publish("cub")
    fault(mirror)
    with pytest.raises(InputError, match=message) as error:
        load("cub", 32, tmp_path)
    assert f"get CUB_200_2011.tgz by hand and put it in {tmp_path}" in str(error.value)
    assert not [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size]
    mirror.cut = False
    mirror.publish("cub")
    assert contents(load("cub", 32, tmp_path)) == expected("cub")


@pytest.mark.parametrize(("classes", "images", "subset"), [(7, 14, False), (8, 14, True), (7, 15, True)])
def test_a_set_is_a_subset_if_it_lacks_classes_or_images(tmp_path, monkeypatch, classes, images, subset):
    monkeypatch.setitem(
        PUBLISHED, "gtsrb", dataclasses.replace(PUBLISHED["gtsrb"], classes=classes, images=images)
    )
    path = write(tmp_path / "gtsrb.zip", split_files())
    assert load("gtsrb", 8, tmp_path).subset == load(str(path), 8, None).subset == subset


def test_cubs_masks_are_not_taken_for_photos(tmp_path):
    masks = class_files([label for _, label in expected("cub")], "CUB_200_2011/segmentations/")
    write(tmp_path, archives("cub")["CUB_200_2011.tgz"] | masks)
    assert contents(load("cub", 32, tmp_path)) == expected("cub")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (class_files(["apple", "kiwi"]), "kiwi, which is not in the published split"),
        (
            class_files(["apple"], "test/"),
            "apple in test, but the published split of cifar-fs has it in train",
        ),
        (class_files(["apple"]), "no val or test split"),
        (class_files(["a/apple", "b/apple"]), "one image twice"),
        ({"meta": b"", "train": b""}, "lacks CIFAR-100's file test"),
    ],
)
def test_a_folder_that_is_not_the_published_set_is_refused(tmp_path, files, message):
    write(tmp_path / "cifar-fs", files)
    with pytest.raises(InputError, match=message):
        load("cifar-fs", 8, tmp_path)


def test_a_half_unpacked_aircraft_is_refused(tmp_path):
    (files,) = archives("aircraft").values()
    del files["fgvc-aircraft-2013b/data/images/0000004.jpg"]
    with pytest.raises(InputError, match=r"0000004\.jpg"):
        load("aircraft", 8, write(tmp_path, files))


def test_two_copies_of_a_miniimagenet_pickle_are_refused(tmp_path):
    (files,) = archives("miniimagenet").values()
    files["mini-imagenet-cache-validation.pkl"] = files["mini-imagenet-cache-val.pkl"]
    with pytest.raises(InputError, match="Remove one copy"):
        load("miniimagenet", 8, write(tmp_path, files))


def unpickled(tmp_path, content):
    with listing([write(tmp_path, {"x.pkl": content}) / "x.pkl"]) as (entry,):
        return read_pickle(entry, "data")[0]


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["u1", ">i4"])
def test_arrays_of_every_pickle_protocol(tmp_path, protocol, order, dtype):
    array = np.arange(200, 224).reshape(2, 3, 4).astype(dtype, order=order)
    content = pickle.dumps(OrderedDict(data=array, number=np.int64(3)), protocol)
    np.testing.assert_array_equal(unpickled(tmp_path, content), array)


def test_an_array_as_python_2_pickled_it(tmp_path):
    content = (
        b"\x80\x02}U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01K\x03\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x03\x01\x80\xfftbs."
    )
    assert unpickled(tmp_path, content).tolist() == [[1, 128, 255]]


def test_a_pickle_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (files,) = archives("miniimagenet").values()
    files["mini-imagenet-cache-val.pkl"] = pickle.dumps({"image_data": MakesFolder()})
    write(tmp_path / "mini-imagenet.tar.gz", files)
    with pytest.raises(InputError, match=r"cache-val\.pkl: it asks for \w+\.mkdir"):
        load("miniimagenet", 8, tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"<html>",
        pickle.dumps([1]),
        pickle.dumps({"image_data": np.zeros((1, 4, 4, 3), np.uint8)}),
        pickle.dumps({"image_data": np.array([None]), "class_dict": {}}),
        pickle.dumps({"image_data": np.zeros((1, 4, 4, 3), np.uint8), "class_dict": {"n01532829": [5]}}),
    ],
)
def test_a_pickle_of_something_else_is_named(tmp_path, content):
    with pytest.raises(InputError, match=r"cache-train\.pkl"):
        load("miniimagenet", 8, write(tmp_path, {"mini-imagenet-cache-train.pkl": content}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "classes", "channels"),
    [
        ("omniglot", [1028, 172, 423], 1),
        ("cifar-fs", [64, 16, 20], 3),
        ("cub", [25, 13, 12], 3),
        ("tiny-imagenet", [64, 16, 20], 3),
        ("gtsrb", [27, 7, 9], 3),
    ],
)
def test_real_images_load_by_name(real_data, name, classes, channels):
    dataset = load(name, 16, real_data)
    assert [len(split.classes) for split in dataset.splits.values()] == classes
    assert dataset.splits["test"].images.shape[1:] == (16, 16, channels)
    assert dataset.subset == (name != "omniglot")
    if name == "omniglot":
        assert np.median(dataset.splits["test"].images) == 255


@pytest.mark.slow
def test_omniglot_lake_is_divided_as_the_two_archives_are(real_data):
    def characters(archive):
        with zipfile.ZipFile(real_data / archive) as file:
            return sorted(
                {"/".join(name.split("/")[1:3]) for name in file.namelist() if name.endswith("png")}
            )

    def images(dataset):
        splits = dataset.splits.values()
        return {
            label: part.tobytes()
            for split in splits
            for label, part in zip(split.classes, np.split(split.images, len(split.classes)), strict=True)
        }

    lake, background = load("omniglot-lake", 16, real_data), characters("images_background.zip")
    assert {part: sorted(split.classes) for part, split in lake.splits.items()} == {
        "train": background[:763],
        "val": background[-201:],
        "test": characters("images_evaluation.zip"),
    }
    assert (len(background), len(lake.splits["test"].classes), lake.subset) == (964, 659, False)
    assert images(lake) == images(load("omniglot", 16, real_data))

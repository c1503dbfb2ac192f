"""The published sets, wherever and however their makers and other libraries leave them."""

import os

import pytest

from seqml.data import load, pending_download
from seqml.data.catalog import published_split
from seqml.data.inventory import inventory
from seqml.errors import InputError
from tests.seqml.data.makers import SPLITS, archives, class_files, contents, expected, split_files, write
from tests.seqml.data.thirty import sizes


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def unpacked(name):
    return {file: content for files in archives(name).values() for file, content in files.items()}


def some(name, count=2):
    return {part: [k for k, its in published_split(name).items() if its == part][:count] for part in SPLITS}


def flat(splits):
    return [label for labels in splits.values() for label in labels]


def classes(dataset):
    return {part: list(split.classes) for part, split in dataset.splits.items()}


def text_lists(splits):
    return {f"{part}.txt": "\n".join(labels).encode() for part, labels in splits.items()}


def swapped(splits):
    return splits | {"train": splits["test"], "test": splits["train"]}


@pytest.mark.parametrize("asked", ["miniimagenet", "miniImageNet", "mini_imagenet", "MINI-IMAGENET"])
def test_class_folders_get_the_published_split_under_any_spelling(tmp_path, asked):
    write(tmp_path / "miniImageNet", class_files(flat(some("miniimagenet", 6)), count=1))
    assert pending_download(asked, tmp_path) is None
    found = load(asked, 8, tmp_path)
    assert (classes(found), found.published) == (some("miniimagenet", 6), "miniimagenet")


@pytest.mark.parametrize(
    ("name", "folder", "packed"),
    [
        ("omniglot", "omniglot-py", True),
        ("omniglot", "torchvision/Omniglot", False),
        ("cub", "cubirds200", False),
        ("cub", "a/b", True),
        ("aircraft", "fgvc_aircraft", False),
        ("cifar-fs", "torch/cifar100", False),
        ("miniimagenet", "l2l", False),
    ],
)
def test_the_makers_files_are_found_where_a_library_left_them(tmp_path, name, folder, packed):
    write(tmp_path / folder, unpacked(name) | {"mini-imagenet-bookkeeping-train.pkl": b""})
    for file, files in archives(name).items() if packed else ():
        write(tmp_path / folder / file, files)
    assert contents(load(name.upper(), 32, tmp_path)) == expected(name)


def test_torchvisions_half_of_omniglot_is_kept(tmp_path):
    write(tmp_path / "omniglot-py", archives("omniglot")["images_background.zip"])
    assert pending_download("omniglot", tmp_path).endswith("6 MB from nowhere:images_evaluation.zip")


@pytest.mark.parametrize(
    "place", ["cifar100.zip", "cifarfs", "CIFAR_FS/cifar100.zip", "cifar-fs/cifar100.zip"]
)
def test_bertinettos_archive(tmp_path, place):
    splits = some("cifar-fs")
    files = class_files(flat(splits), "cifar100/data/") | under(
        "cifar100/splits/bertinetto", text_lists(splits)
    )
    write(tmp_path / place, files | (under("processed", split_files(splits)) if place == "cifarfs" else {}))
    found = load("cifar-fs", 8, tmp_path)
    assert (classes(found), found.cautions(), found.splits["val"].counts) == (splits, [], (2, 2))


def test_folders_that_divide_each_classes_images_are_pooled(tmp_path):
    splits = some("cub")
    write(tmp_path / "CUB200", class_files(flat(splits), "train/") | class_files(flat(splits), "test/", 1))
    found = load("cub", 8, tmp_path)
    assert (classes(found), found.splits["val"].counts) == (splits, (3, 3))


@pytest.mark.parametrize("form", ["easyfsl", "folders"])
def test_the_users_split_of_a_copy_is_kept_and_marked(tmp_path, form):
    own = swapped(some("cub"))
    specs = {
        f"{part}.json": str({"class_names": ks, "class_roots": [f"./data/CUB/images/{k}" for k in ks]})
        for part, ks in own.items()
    }
    easyfsl = class_files(flat(own), "images/") | {k: v.replace("'", '"').encode() for k, v in specs.items()}
    write(tmp_path / "CUB", easyfsl if form == "easyfsl" else split_files(own))
    for name in ("cub", "CUB"):
        found = load(name, 8, tmp_path)
        assert (classes(found), found.cautions()) == (own, ["its split is not the published one of cub"])


@pytest.mark.parametrize("name", ["cub", "aircraft", "cifar-fs", "miniimagenet"])
def test_lists_beside_the_makers_files_are_the_split(tmp_path, name):
    own = swapped({part: sorted(k for its, k in expected(name) if its == part) for part in SPLITS})
    write(tmp_path / name, unpacked(name) | under("splits", text_lists(own)))
    found = load(name, 8, tmp_path)
    assert (classes(found), found.own_split) == (own, True)
    write(tmp_path / name, {"splits/val.txt": b"unicorn"})
    with pytest.raises(InputError, match="unicorn"):
        load(name, 8, tmp_path)


@pytest.mark.parametrize("folder", ["cub", "CUB"])
def test_so_are_folders_that_divide_the_classes(tmp_path, folder):
    write(tmp_path / folder, unpacked("cub") | split_files(own := swapped(some("cub"))))
    found = load("cub", 8, tmp_path)
    assert (classes(found), found.own_split) == (own, True)


WNIDS = [f"n{number:08}" for number in range(30)]
TINY = (
    class_files([f"{k}/images" for k in WNIDS], "train/", 1)
    | class_files(["val/images", "test/images"])
    | {f"train/{k}/{k}_boxes.txt": b"0.png\t0\t0\t7\t7" for k in WNIDS}
    | {
        "val/val_annotations.txt": b"0.png\tn00000001\t0\t0\t7\t7",
        "wnids.txt": b"n00000001",
        "words.txt": b"",
    }
)


@pytest.mark.parametrize("place", ["", "tiny-imagenet-200.zip", "tiny-imagenet/tiny-imagenet-200.zip"])
def test_tiny_imagenet_is_its_training_part(tmp_path, place):
    write(tmp_path / place, under("tiny-imagenet-200", TINY))
    for name in ("tiny-imagenet", str(tmp_path / (place or "tiny-imagenet-200"))):
        found = load(name, 8, tmp_path)
        assert (sizes(found), found.published) == ([19, 5, 6], "tiny-imagenet")
        assert found.notes[0].endswith("train are left out: 4")


def test_tiny_imagenet_takes_lists_and_refuses_an_empty_class(tmp_path):
    own = {"train": WNIDS[:10], "val": WNIDS[10:20], "test": WNIDS[20:]}
    folder = write(tmp_path / "tiny-imagenet-200", TINY | text_lists(own))
    assert classes(load("TinyImageNet", 8, tmp_path)) == own
    (folder / f"train/{WNIDS[3]}/images/0.png").unlink()
    with pytest.raises(InputError, match=f"{WNIDS[3]} holds no images"):
        load("TinyImageNet", 8, tmp_path)


def test_every_form_of_gtsrb_has_the_fingerprint_of_its_class_folders(tmp_path):
    signs = class_files([f"{number:05}" for number in range(10)])
    short = {name[4:]: content for name, content in signs.items()}
    test, table = class_files(["x"])["x/0.png"], b"Width,Roi.X1,ClassId,Path\n8,0,1,Test/0.png"
    extras = {"GTSRB/Final_Test/Images/0.png": test, "GTSRB/Readme-Images-Final-test.txt": b"Read me"}
    forms = {
        "gtsrb": under("GTSRB/Training", signs) | extras | {"GT-final_test.csv": table},
        "GTSRB_Final_Training_Images.zip": under("GTSRB/Final_Training/Images", signs),
        "gtsrb-german-traffic-sign": under("Train", short)
        | {"Test/0.png": test, "Meta/0.png": test, "Train.csv": table, "Test.csv": table},
    }
    plain = load(str(write(tmp_path / "plain", signs)), 8)
    for number, (place, files) in enumerate(forms.items()):
        write(tmp_path / str(number) / place, files)
        assert load("gtsrb", 8, tmp_path / str(number)).fingerprint == plain.fingerprint


@pytest.mark.parametrize("folder", ["CUB", "Aircraft", "Omniglot", "CIFAR_FS", "GTSRB", "tiny_imagenet"])
@pytest.mark.parametrize("files", [split_files(), class_files("abcdef")])
def test_other_classes_under_a_similar_name_stay_the_users_own(tmp_path, folder, files):
    write(tmp_path / folder, files)
    found = load(folder, 8, tmp_path)
    assert (found.fingerprint, found.published) == (
        load(str(write(tmp_path / "x", files)), 8).fingerprint,
        None,
    )
    with pytest.raises(InputError, match=f"{folder} looks like .* are not the published ones"):
        load(folder.lower().replace("_", "-"), 8, tmp_path)


def test_an_unusable_copy_is_named_and_the_advice_works(tmp_path, mirror):
    mirror.publish("cub")
    root = write(tmp_path / "data", under("CUB", text_lists(some("cub"))))
    with pytest.raises(InputError, match=r"CUB looks like cub.*seqml data fetch cub.*holds no images"):
        load("cub", 32, root)
    assert mirror.requests == []
    load("cub", 32)
    assert contents(load("cub", 32, root)) == expected("cub")


def test_several_copies_are_named(tmp_path):
    files = class_files(flat(some("cub")))
    write(tmp_path, under("CUB", files) | under("old/cub200", files))
    with pytest.raises(InputError, match=r"may be cub: .*CUB, .*old/cub200\. Give the path"):
        pending_download("cub", tmp_path)
    assert {name: status for name, status, _ in inventory(tmp_path)}["cub"] == "unusable"
    assert load("old/cub200", 8, tmp_path).published == "cub"


def test_a_class_or_a_folder_of_results_is_no_copy(tmp_path):
    write(tmp_path, class_files(["bears/cub"]) | {"runs/cub/log.txt": b"", "CUB/": b""})
    assert pending_download("cub", tmp_path).startswith("cub: about")


def test_a_folder_of_many_classes_is_not_searched(tmp_path, monkeypatch):
    write(tmp_path, {f"huge/{number}/": b"" for number in range(200)})
    scanned, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scanned.append(path) or scandir(path))
    assert pending_download("cub", tmp_path)
    assert scanned == [tmp_path, tmp_path / "huge"]

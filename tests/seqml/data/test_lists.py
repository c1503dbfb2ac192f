"""A split that lists give is the split, or is refused."""

import json

import pytest

from seqml import InputError
from seqml.data import load
from seqml.data.catalog import published_split
from tests.seqml.data.makers import class_files, write
from tests.seqml.data.thirty import CLASSES, DIVIDED, FLAT, FOLDERS, SPLITS, lists, rows, sizes

NAMES = lists("splits/{}.txt", "\n".join)
FILES = rows("filename,label\n", "{k}_{n}.png,{k}\n")
FORMS = {
    "easyfsl": FOLDERS
    | lists(
        "{}.json", lambda own: {"class_names": own, "class_roots": [f"./data/set/images/{k}" for k in own]}
    ),
    "class names": FOLDERS | NAMES,
    "as Windows saves them": FOLDERS
    | lists("{}_classes.TXT", lambda own: "\ufeff" + " \r\n".join(own) + "\r\n\r\n"),
    "a JSON list each": FOLDERS | lists("meta-{}.json", list),
    "one JSON": FOLDERS | {"split.json": json.dumps(SPLITS).encode()},
    "one CSV": FLAT
    | {
        "metadata.csv": (
            "file_name,split,label\n"
            + "".join(rows("", f"{{k}}_{{n}}.png,{s},{{k}}\n")(own) for s, own in SPLITS.items())
        ).encode()
    },
    "files and labels": FLAT | lists("{}.csv", FILES),
    "no header": FLAT | lists("{}.csv", rows("", "{k}_{n}.png,{k}\n")),
    "semicolons": FLAT | lists("{}.csv", rows('"Class Name";"Image"\r\n', '"{k}";"{k}_{n}.png"\r\n')),
    "pandas's index, and no endings": FLAT | lists("{}.csv", rows(",id,label\n", "{n},{k}_{n},{k}\n")),
    "beside the images": {k.removeprefix("images/"): v for k, v in FLAT.items()}
    | lists("{}.tsv", rows("", "{k}_{n}.png\t{k}\n")),
    "numbers that start again": FOLDERS
    | lists("{}_list.txt", rows("", "C:\\data\\images\\{k}\\{n}.png {i}\n")),
    "file names that repeat": FOLDERS | lists("{}.csv", rows("class_name,image_name\n", "{k},{n}.png\n")),
    "base and novel": FOLDERS
    | {
        name.replace("train", "base").replace("test", "novel"): content
        for name, content in lists(
            "{}.json",
            lambda own: {
                "image_names": [f"/home/x/images/{k}/{n}.png" for k in own for n in range(4)],
                "image_labels": [CLASSES.index(k) for k in own for _ in range(4)],
            },
        ).items()
    },
    "two lists that agree, and trainval": FOLDERS
    | NAMES
    | lists("{}.json", list)
    | {"splits/trainval.txt": b"k00"},
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return load(str(write(tmp_path_factory.mktemp("set"), DIVIDED)), 8)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_set_that_its_split_folders_would(tmp_path, expected, form):
    found = load(str(write(tmp_path / "set.zip", {f"set/{k}": v for k, v in FORMS[form].items()})), 8)
    assert {name: [*split.classes] for name, split in found.splits.items()} == SPLITS
    assert (found.fingerprint, found.notes) == (expected.fingerprint, ())
    assert found.split_by.startswith("the lists ")


def test_a_published_set_takes_the_users_lists_and_says_when_they_differ(tmp_path):
    own = {
        part: [k for k, its in published_split("miniimagenet").items() if its == part][:6] for part in SPLITS
    }
    images = {
        f"images/{name.replace('/', '_')}": v
        for name, v in class_files([k for part in own for k in own[part]], count=4).items()
    }
    write(tmp_path / "miniimagenet", images | {f"{part}.csv": FILES(own[part]).encode() for part in own})
    found = load("miniimagenet", 8, tmp_path)
    assert (sizes(found), found.subset, found.cautions()) == ([6, 6, 6], True, [])
    write(
        tmp_path / "miniimagenet",
        {"val.csv": FILES(own["test"]).encode(), "test.csv": FILES(own["val"]).encode()},
    )
    found = load("miniimagenet", 8, tmp_path)
    assert [*found.splits["val"].classes] == sorted(own["test"])
    assert found.cautions() == ["its split is not the published one of miniimagenet"]


def test_what_no_list_names_is_left_out_with_a_note(tmp_path, expected):
    found = load(str(write(tmp_path / "set", FOLDERS | NAMES | class_files(["spare"], "images/"))), 8)
    assert found.fingerprint == expected.fingerprint
    assert found.notes == ("images in no list are left out: 2, such as images/spare/0.png",)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (FOLDERS | {"splits.xlsx": b"PK"}, r"splits\.xlsx is no CSV, text or JSON file"),
        (FOLDERS | {"splits/fold1.txt": b"k00"}, "named for none of train, val and test"),
        (FOLDERS | NAMES | {"splits/test.txt": b"k20\nk99\nk98"}, "'k99' in line 2, 'k98' in line 3"),
        (FOLDERS | NAMES | {"splits/test.txt": b"k20\nk00"}, "is listed as k00 in"),
        (FOLDERS | NAMES | {"splits/test.txt": "k20".encode("utf-16")}, "not text in UTF-8"),
        (FOLDERS | NAMES | {"splits/test.txt": b"\n"}, "lists nothing"),
        (FOLDERS | NAMES | {"test.json": b'["k20"]'}, "give different classes for test"),
        (FOLDERS | lists("{}.json", lambda own: {"classes": own}), "holds neither a list of classes"),
        (FOLDERS | {"train.txt": b"k00\nk01", "test.txt": b"k02"}, "has no val split.* val: false"),
        (FLAT | lists("{}.csv", rows("", "{k}_{n}.png,{k},{i}\n")), "line 1 does not say which column"),
        (FLAT | lists("{}.csv", rows("", "{k}_{n}.png,{i}\n")), "has the class 0 in both"),
        (FLAT | lists("{}.csv", rows("", "../../{k}.png,{k}\n")), "no image or class folder here"),
        (DIVIDED | NAMES | {"splits/val.txt": b"k20", "splits/test.txt": b"k10"}, "Remove them, or move it"),
    ],
)
def test_a_split_that_cannot_be_used_is_named(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        load(str(write(tmp_path / "set.zip", files)), 8)


def test_other_files_change_nothing(tmp_path, expected):
    others = {
        "README.txt": b"",
        "classes.txt": b"k00",
        "images/k00/test.txt": b"0 0 1 1",
        "latest.json": b"{}",
    }
    assert sizes(load(str(write(tmp_path / "plain", FOLDERS | others)), 8)) == [19, 5, 6]
    assert (
        load(str(write(tmp_path / "divided", DIVIDED | {"train.pkl": b""})), 8).fingerprint
        == expected.fingerprint
    )

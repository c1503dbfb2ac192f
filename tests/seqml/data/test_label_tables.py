"""A table or list beside the images is used, or is refused with advice that works."""

import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ruamel.yaml import YAML

from seqml import InputError
from seqml.config.data_options import format_names
from seqml.data import load
from seqml.data.catalog import published_split
from tests.seqml.data.makers import archives, class_files, contents, encode, noise, published_images, write
from tests.seqml.data.thirty import CLASSES, DIVIDED, FLAT, FOLDERS, SPLITS, arrays, lists, npz, rows, sizes

IMAGES = [(k, n, encode(noise((k, n)))) for k in CLASSES for n in range(4)]
BATCHES = {f"batch{n}/{k}_{n}.png": image for k, n, image in IMAGES}
NUMBERED = {f"images/{4 * CLASSES.index(k) + n}.png": image for k, n, image in IMAGES}
PART = {k: part for part, classes in SPLITS.items() for k in classes}
RECORDS = [{"file_name": f"batch{n}/{k}_{n}.png", "label": k} for k, n, _ in IMAGES]


def table(header, line="batch{n}/{k}_{n}.png,{k}\n", classes=CLASSES):
    return rows(header, line)(classes).encode()


def parquet(columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    forms = {"undivided": FOLDERS, "divided": DIVIDED}
    return {key: contents(load(str(write(tmp_path_factory.mktemp("set"), forms[key])), 8)) for key in forms}


def read(tmp_path, files, name="set"):
    write(tmp_path / "set.zip", files)
    return load(name, 8, tmp_path)


def follow(tmp_path, files, complaint, choice=0):
    """The data set as the refusal advises."""
    with pytest.raises(InputError, match=complaint) as refusal:
        read(tmp_path, files)
    advised = re.findall(r"\{name: .*?\}", str(refusal.value))[choice]
    return load(format_names(YAML(typ="safe").load(advised), "dataset"), 8, tmp_path)


UNDIVIDED = {
    "batches": BATCHES | {"metadata.csv": table("file_name,label\n")},
    "Meta-Album": FLAT
    | {
        "labels.csv": table("FILE_NAME,CATEGORY,SUPER_CATEGORY\n", "{k}_{n}.png,{k},all\n"),
        "info.json": b"{}",
    },
    "a spreadsheet's": BATCHES | {"x.CSV": table("\ufeffPhoto;Class\r\n", "batch{n}\\{k}_{n}.png;{k}\r\n")},
    "in a subfolder": BATCHES | {"annotations/all.tsv": table("path\tlabel\n", "{k}_{n}.png\t{k}\n")},
    "one in each batch": BATCHES
    | {
        f"batch{n}/metadata.csv": (
            "file_name,label\n" + "".join(f"{k}_{n}.png,{k}\n" for k in CLASSES)
        ).encode()
        for n in range(4)
    },
    "a batch for each half of a class": {f"{k}-{n // 2}/{n}.png": image for k, n, image in IMAGES}
    | {"labels.txt": "".join(f"{k}-{n // 2}/{n}.png {k}\n" for k, n, _ in IMAGES).encode()},
    "JSON lines": BATCHES | {"metadata.jsonl": "\n".join(map(json.dumps, RECORDS)).encode()},
    "JSON records": BATCHES | {"data.json": json.dumps(RECORDS, indent=1).encode()},
    "a JSON mapping": BATCHES | {"labels.json": json.dumps(dict(x.values() for x in RECORDS)).encode()},
    "Parquet": FLAT | {"metadata.parquet": parquet(pa.Table.from_pylist(RECORDS))},
    "one other column": FLAT | {"data.csv": table("photo,species\n", "{k}_{n}.png,{k}\n")},
    "numbers without endings": NUMBERED
    | {"y.csv": ("id,label\n" + "".join(f"{i},{k}\n" for i, (k, *_) in enumerate(IMAGES))).encode()},
    "a phase that is no split": BATCHES
    | {"metadata.csv": table("file,label,phase\n", "{k}_{n}.png,{k},larva\n")},
    "numbers that repeat the folders": class_files(CLASSES, count=4)
    | {"meta/labels.csv": table("file,label\n", "{k}/{n}.png,{i}\n")},
}
IN_SPLITS = {f"{PART[k]}/{4 * SPLITS[PART[k]].index(k) + n}.png": image for k, n, image in IMAGES}
LABELS = {"labels.csv": table("file,label\n", "{k}_{n}.png,{k}\n")}
DIVIDED_FORMS = {
    "a table in each split folder": IN_SPLITS
    | lists(
        "{}/metadata.csv",
        lambda own: "file_name,label\n" + "".join(f"{i}.png,{own[i // 4]}\n" for i in range(40)),
    ),
    "batches in split folders": {f"{PART[k]}/batch{n}/{k}_{n}.png": image for k, n, image in IMAGES} | LABELS,
    "lists of classes": FLAT | LABELS | lists("splits/{}.txt", "\n".join),
    "lists that begin like a licence": FOLDERS | lists("license_plates_{}.txt", "\n".join),
    "lists of musical notes": FOLDERS | lists("notes_{}.txt", "\n".join),
    "lists of files": BATCHES | LABELS | lists("{}.txt", rows("", "{k}_{n}.png\n")),
    "numbers that start again": DIVIDED | lists("{}/metadata.csv", rows("file,label\n", "{k}/{n}.png,{i}\n")),
    "a table in one split folder": DIVIDED
    | {"train/labels.csv": table("file,label\n", "{k}/{n}.png,{k}\n", SPLITS["train"])},
}


@pytest.mark.parametrize("form", UNDIVIDED | DIVIDED_FORMS)
def test_a_table_gives_the_classes(tmp_path, expected, form):
    found = read(tmp_path, (UNDIVIDED | DIVIDED_FORMS)[form])
    assert contents(found) == expected["undivided" if form in UNDIVIDED else "divided"]
    assert not found.notes


@pytest.mark.parametrize("split", ["", "train,"])
def test_a_column_under_another_heading_has_to_be_named(tmp_path, expected, split):
    header = "file_name,split,batch,species\n" if split else "file_name,batch,species\n"
    lines = [f"batch{n}/{k}_{n}.png,{split and PART[k] + ','}{n},{k}\n" for k, n, _ in IMAGES]
    found = follow(tmp_path, BATCHES | {"metadata.csv": "".join([header, *lines]).encode()}, "which column")
    assert found.name == "set[label=species]"
    assert contents(found) == expected["divided" if split else "undivided"]
    assert "metadata.csv" in found.split_by


def test_a_one_hot_table_is_refused_as_such(tmp_path):
    lines = [[f"{k}_{n}.png", *(str(float(k == own)) for own in CLASSES)] for k, n, _ in IMAGES]
    labels = "\n".join(map(",".join, [["image", *CLASSES], *lines])).encode()
    with pytest.raises(InputError, match=r"labels\.csv is one-hot"):
        read(tmp_path, FLAT | {"labels.csv": labels})


def test_lists_that_no_name_tells_apart_are_to_be_moved(tmp_path):
    files = FOLDERS | lists("a/{}.txt", "\n".join) | {"train.txt": b"gone"}
    with pytest.raises(InputError, match=r"without train\.txt: move them out"):
        read(tmp_path, files)


def test_a_label_without_a_table_is_refused(tmp_path):
    with pytest.raises(InputError, match="no table with a column species"):
        read(tmp_path, FOLDERS, "set[label=species]")


def test_lists_beside_split_folders_choose_the_images(tmp_path, expected):
    six = {k: v for part in SPLITS for k, v in class_files(SPLITS[part], f"{part}/", 6).items()}
    found = read(tmp_path, six | lists("{}.csv", rows("filename,label\n", "{k}/{n}.png,{k}\n")))
    assert contents(found) == expected["divided"]
    assert found.notes[0].startswith("images in no list are left out: 60")


@pytest.mark.parametrize("pattern", ["{domain}_{{}}.txt", "{domain}/{{}}.txt", "lists/{folder}/{{}}.txt"])
def test_the_lists_of_two_domains_are_not_mixed(tmp_path, expected, pattern):
    files = class_files(CLASSES, "art/", 4) | class_files(CLASSES, "photo/", 5)
    for domain, folder in (("a", "art"), ("b", "photo")):
        files |= lists(pattern.format(domain=domain, folder=folder), rows("", folder + "/{k}/{n}.png {k}\n"))
    found = follow(tmp_path, files, r"(a|art).train\.txt.*(b|photo).train\.txt.* give different images")
    assert contents(found) == expected["divided"]


OWN = "images/{k}/{n}.png"
RELABELLED = table("file,label\n", OWN + ",{k}\n").replace(b"k00/0.png,k00", b"k00/0.png,k01")


@pytest.mark.parametrize(("file", "name"), [("labels.csv", "set"), ("run2.csv", "set[label=label]")])
def test_a_table_that_is_named_corrects_class_folders(tmp_path, file, name):
    found = contents(read(tmp_path, FOLDERS | {file: RELABELLED}, name))
    assert sorted(len(images) for (_, label), images in found.items() if label < "k02") == [3, 5]


@pytest.mark.parametrize("form", ["undivided", "divided"])
@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("notes.txt", "", "{path} is blurry"),
        ("test_notes.txt", "", "{path}"),
        ("predictions.csv", "file,label\n", "{path},k2{n}"),
        ("test_preds.csv", "file,label\n", "{path},k2{n}"),
        ("sample_submission.csv", "file,label\n", "{path},0"),
        ("md5sums.txt", "", "{n:032x}  {path}"),
        ("train.sha256.txt", "", "SHA256 ({path}) = {n:064x}"),
    ],
)
def test_notes_predictions_and_checksums_change_nothing(tmp_path, expected, form, name, header, line):
    images = FOLDERS if form == "undivided" else DIVIDED
    text = header + "\n".join(line.format(path=path, n=n % 3) for n, path in enumerate([*images][-30:]))
    found = read(tmp_path, images | {name: text.encode()})
    assert (contents(found), found.notes) == (expected[form], ())


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"credits.csv": table("file,photographer\n", OWN + ",p{n}\n")}, "which column is the class"),
        ({"credits.txt": table("", OWN + " p{n}\n")}, "head that column"),
        ({"exclude.txt": table("", OWN + "\n", CLASSES[:1])}, "names all but 116 of the images"),
        ({"errors.csv": table("file,label\n", OWN + ",{k}\n", CLASSES[:9])}, "leaves out or relabels 84"),
        ({"groups.csv": table("file,category\n", OWN + ",{k[2]}\n")}, "leaves out or relabels 120"),
        ({"run2.csv": RELABELLED}, "leaves out or relabels 1 images"),
        ({"labels.csv": table("Insects,\n,\nfile,label\n", OWN + ",{k}\n")}, "'Insects' in line 1"),
        ({"labels [old], 2.xlsx": b"PK"}, "Save it as CSV"),
        ({"metadata.jsonl": b""}, "lists nothing"),
        ({"metadata.csv": b"file_name,label"}, "lists nothing"),
        ({"metadata.csv": table("file_name,label\n", "old_{k}_{n}.png,{k}\n")}, "no image or class folder"),
        ({"labels.npy": b""}, "Save it as CSV"),
        ({"labels.csv": rows("", OWN + ",{k}\n")(CLASSES).encode("utf-16")}, "not text in UTF-8"),
        ({"labels.csv": table("file,label\n", "{k}/{n}.jpg,{k}\n")}, "no image or class folder here"),
        ({"coco.json": json.dumps({"images": [{"file_name": "0.png"}] * 9}).encode()}, "holds neither"),
        ({"images/splits/fold1.txt": b"k00"}, "named for none of train, val and test"),
    ],
)
def test_what_cannot_be_used_is_refused_and_can_be_ignored(tmp_path, expected, files, complaint):
    assert contents(follow(tmp_path, FOLDERS | files, complaint, choice=-1)) == expected["undivided"]


def test_neither_split_folders_nor_the_option_split_excuse_a_broken_table(tmp_path):
    with pytest.raises(InputError, match=r"gone\.png"):
        read(tmp_path, DIVIDED | lists("{}.csv", rows("gone.png,k00\n", "{k}/{n}.png,{k}\n")))
    with pytest.raises(InputError, match=r"gone\.png"):
        read(tmp_path, BATCHES | {"labels.csv": table("gone.png,k00\n")}, "set[split=20/10]")
    assert sizes(read(tmp_path, FOLDERS | {"splits.xlsx": b"PK"}, "set[split=20/10]")) == [20, 0, 10]


def test_two_tables_must_agree(tmp_path):
    with pytest.raises(InputError, match="is listed as k00, and as 0"):
        read(tmp_path, FLAT | LABELS | {"old.csv": table("file,label\n", "{k}_{n}.png,{n}\n")})
    with pytest.raises(InputError, match="other classes than the table"):
        read(tmp_path, FLAT | LABELS | lists("{}.txt", rows("", "{k}_{n}.png {n}\n")))


@pytest.mark.parametrize("form", ["undivided", "divided"])
def test_innocent_files_are_no_tables(tmp_path, expected, form):
    images = FOLDERS if form == "undivided" else DIVIDED
    others = {
        "README.txt": b"k00/0.png\nk00/1.png\nk01/0.png",
        "LICENSE": b"MIT",
        "notes.txt": b"Taken in May.\nOf these, 0.png, 1.png and 2.png are dark.\n" + b"And so on.\n" * 9,
        "classes.txt": "\n".join(f"{i} {k}" for i, k in enumerate(CLASSES)).encode(),
        "labels.csv": "\n".join(["id,name", *(f"{i},{k}" for i, k in enumerate(CLASSES))]).encode(),
        "md5sums.txt": "".join(f"{i:032x}  {name}\n" for i, name in enumerate([*images, "LICENSE"])).encode(),
        "files.txt": "\n".join([".", "./images/k00", *images]).encode(),
        "captions.csv": "".join(
            ["file,text\n", *(f"{name},about {i}\n" for i, name in enumerate(images))]
        ).encode(),
        **{name.replace(".png", ".json"): b'{"imagePath": "0.png"}' for name in images},
        **({"train_log.csv": b"epoch,loss\n0,1\n1,0.5", "test.yaml": b"lr: 1"} if form == "divided" else {}),
    }
    found = read(tmp_path, images | others)
    assert (contents(found), found.notes) == (expected[form], ())


def test_a_published_set_keeps_its_split_beside_a_table(tmp_path):
    split = published_split("miniimagenet")
    own = [k for part in SPLITS for k in [k for k in split if split[k] == part][:2]]
    labels = {"labels.csv": table("file,label\n", "{k}/{n}.png,{k}\n", own)}
    write(tmp_path / "miniimagenet", class_files(own, count=4) | labels)
    assert {*contents(load("miniimagenet", 8, tmp_path))} == {(split[k], k) for k in own}


def test_the_makers_tables_are_not_the_users(tmp_path):
    split = published_split("cub")
    images = class_files([next(k for k in split if split[k] == part) for part in SPLITS], "images/")
    every = "".join(f"{i} {k}/{n}.png\n" for i, k in enumerate(split) for n in range(2)).encode()
    write(tmp_path / "CUB_200_2011", images | {"images.txt": every, "train_test_split.txt": b"1 0"})
    assert sizes(load("cub", 8, tmp_path)) == [1, 1, 1]
    wnids = [f"n{number:08}" for number in range(10)]
    boxes = {f"train/{k}/{k}_boxes.txt": table("", "{n}.png\t0\t0\t7\t7\n", [k]) for k in wnids}
    write(tmp_path / "tiny-imagenet-200", class_files([f"{k}/images" for k in wnids], "train/", 4) | boxes)
    assert sizes(load("tiny-imagenet", 8, tmp_path)) == [6, 2, 2]


@pytest.mark.parametrize("name", ["cub", "cifar-fs"])
def test_one_list_beside_the_makers_files_is_the_split(tmp_path, name):
    moved = {"train": "test", "val": "val", "test": "train"}
    own = {moved[part]: sorted(k for its, k in published_images(name) if its == part) for part in SPLITS}
    (files,) = archives(name).values()
    found = load(name, 8, write(tmp_path / name, files | {"split.json": json.dumps(own).encode()}).parent)
    assert {part: list(split.classes) for part, split in found.splits.items()} == own


def test_lists_beside_arrays_are_refused(tmp_path, expected):
    files = {"all.npz": npz(x=arrays()[0], y=arrays()[1])} | lists("{}.txt", "\n".join)
    assert contents(follow(tmp_path, files, "cannot apply train.txt")) == expected["undivided"]


def hub_file(classes, labelled=True):
    images, labels = arrays(classes)
    return parquet({"image": [*map(encode, images)], "label": labels if labelled else [-1] * len(labels)})


@pytest.mark.parametrize(
    "files",
    [
        {"train.parquet": hub_file(CLASSES), "test.parquet": hub_file(["x", "y"], labelled=False)},
        {
            "set.npz": npz(
                x_train=arrays()[0], y_train=arrays()[1], x_test=arrays(["x", "y"])[0], y_test=[-1] * 8
            )
        },
        {name.replace("images/", "train_images/"): image for name, image in FLAT.items()}
        | {f"test_images/{n}.png": encode(noise(n)) for n in range(8)}
        | {"train.csv": LABELS["labels.csv"], "test.csv": "\n".join(["id", *map(str, range(8))]).encode()},
        class_files(CLASSES, "train/", 4) | {f"test/{n}.png": encode(noise(n)) for n in range(8)},
        {"train.parquet": hub_file(CLASSES)}
        | {"test.parquet": parquet({"image": [encode(noise(0))] * 8, "label": [float("nan")] * 8})},
    ],
    ids=["parquet", "npz", "csv", "folders", "NaN"],
)
def test_a_split_without_labels_is_left_out(tmp_path, expected, files):
    found = follow(tmp_path, files, "its test images have no labels")
    assert contents(found) == expected["undivided"]
    assert found.notes == ("its test images have no labels, and are left out: 8",)


@pytest.mark.parametrize("missing", [b"", b"-1", b"-1.0", b"NA", b"NaN", b"null"])
def test_a_few_missing_labels_are_refused(tmp_path, missing):
    labels = LABELS["labels.csv"].replace(b"k07_1.png,k07", b"k07_1.png," + missing)
    with pytest.raises(InputError, match=r"k07_1\.png has no class"):
        read(tmp_path, FLAT | {"labels.csv": labels})


def test_an_edited_table_is_read_again(tmp_path):
    before = load(str(write(tmp_path / "set", FLAT | LABELS)), 8)
    write(tmp_path / "set", {"labels.csv": LABELS["labels.csv"].replace(b"k00_0.png,k00", b"k00_0.png,k01")})
    after = contents(load(before.name, 8))
    assert sorted(len(images) for (_, label), images in after.items() if label < "k02") == [3, 5]


def test_what_earlier_readers_cached_is_read_again(tmp_path, cache, monkeypatch, expected):
    folder = str(write(tmp_path / "set", UNDIVIDED["batches"]))
    with monkeypatch.context() as earlier:
        earlier.setattr("seqml.data.cache.READERS", 1)
        earlier.setattr("seqml.data.sources.layout.read_lists", lambda *given: None)
        assert sizes(load(folder, 8)) == [2, 1, 1]
    assert contents(load(folder, 8)) == expected["undivided"]

"""Data sets that need an option or a warning. Each message's advice is followed."""

import re
import shutil

import numpy as np
import pytest
from ruamel.yaml import YAML

import seqml
import tune
from seqml.data import load
from tests.seqml.data.makers import class_files, encode, noise, write
from tests.seqml.data.thirty import CLASSES, DIVIDED, FLAT, FOLDERS, lists, rows, sizes
from tests.tune.sweeps import DOMAINS, TASKS, real, stored, sweep_of

NAMES = lists("splits/{}.txt", "\n".join)


def on(name, **sections):
    return sweep_of(DOMAINS | {"domains": [name]}, **sections)


def advised(text):
    return YAML(typ="safe").load(re.search(r"\{name: .*?\}", text)[0])


@pytest.mark.parametrize(
    ("files", "complaint", "split"),
    [
        (class_files(CLASSES[:20], count=4), "has only 3 classes", "10/5/5"),
        (class_files(CLASSES[:12], count=4), "has only 2 classes", "7/0/5"),
        ({k: v for k, v in DIVIDED.items() if k[:3] != "val"}, "has no val split", "10/0/10"),
        (DIVIDED | class_files(["rare"], "val/"), "'rare' in the val split of set has only 2", "10/10/10"),
        (FLAT | lists("{}.csv", rows("", "{k}_{n}.png,{i}\n")), "numbers its own classes", "10/10/10"),
        (FOLDERS | {"split.yaml": b""}, "seems to have a split", "19/5/6"),
        (
            {**class_files(CLASSES, "train/"), **{f"test/{k}/9.png": encode(noise(k)) for k in CLASSES}},
            "in both",
            "19/5/6",
        ),
    ],
)
def test_a_refusal_gives_the_option_that_helps(cli, out, files, complaint, split):
    write(out.parent / "set", files)
    refused = cli("sweep", on("set"), "--dry-run")
    assert refused.code == 2 and complaint in refused.err
    assert (
        f": {split} classes in train/val/test, by " in cli("sweep", on(advised(refused.err)), "--dry-run").out
    )
    mapping = re.search(r"\{name: .*?\}", refused.err)[0]
    assert cli("sweep", on("set"), f"trial.domains=[{mapping}]", "--dry-run").code == 0
    assert cli("data", "show", mapping, "--image-size=8").code == 0


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("split=16/6/8", [16, 6, 8]),
        ("split=0.5/0.2/0.3", [15, 6, 9]),
        ("split=60/20/20", [18, 6, 6]),
        ("split=20/10", [20, 0, 10]),
        ("val=false", [24, 0, 6]),
    ],
)
def test_a_split_is_counts_or_shares_and_keeps_the_usual_test_classes_first(tmp_path, options, expected):
    write(tmp_path / "set", FOLDERS)
    usual, found = load("set", 8, tmp_path), load(f"set[{options}]", 8, tmp_path)
    assert sizes(found) == expected
    assert {*usual.splits["test"].classes} <= {*found.splits["test"].classes}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": [10, 5, 5]}, "counts 20 classes, and it has 30"),
        ({"split": [0.5, 0.1, 0.1]}, "shares that add up to 1, not 0.7"),
        ({"split": [30, 0, 0]}, "needs classes in test"),
        ({"min_image": 3}, "domains.min_image: unknown key. Did you mean 'min_images'"),
        ({"min_images": 5}, "once classes of fewer than 5 images are dropped"),
    ],
)
def test_wrong_options_are_named(cli, out, options, message):
    write(out.parent / "set", FOLDERS)
    assert message in cli("sweep", on({"name": "set", **options}), "--dry-run").err


@pytest.mark.parametrize("trial", [DOMAINS, TASKS], ids=["domains", "tasks"])
def test_without_validation_classes_it_runs_and_a_search_is_refused(cli, out, trial):
    write(out.parent / "set", DIVIDED | class_files(["rare"], "test/"))
    cli.runner.trial, key = real, "domains" if "domains" in trial else "dataset"
    sweep = sweep_of(trial | {key: {"name": "set", "val": False, "min_images": 3}})
    assert "classes with too few images are dropped: rare" in cli("sweep", sweep).err
    [row] = tune.load("s").trials.itertuples()
    assert row.acc >= 0 and np.isnan(row.val_acc)
    assert [own["dropped"] for own in stored(out, row.trial_id)["provenance"]["splits"].values()] == [
        ["rare"]
    ]
    assert "is identical" in cli("rerun", row.trial_id).out
    assert (
        "has no validation classes, and a search"
        in cli("sweep", sweep | {"search": {"space": {"lr": [1, 2]}}}).err
    )


def test_every_fault_is_in_one_message_and_such_a_set_is_not_present(cli, out):
    folder = write(out.parent / "data/set", DIVIDED | {"train/k00/1.png": b"", "test/k29/2.png": b"<html>"})
    write(out.parent / "data/good", DIVIDED)
    shutil.rmtree(folder / "test/k25")
    for link in ("test/k25", "val/k10/9.png"):
        (folder / link).symlink_to("/moved")
    lines = cli("data", "show", "set", "--data=data").err.splitlines()
    assert lines[0] == "error: The data set set has 4 faults:"
    assert sorted(re.search(r"set/(\S+?):? ", line)[1] for line in lines[1:]) == [
        "test/k25", "test/k29/2.png", "train/k00/1.png", "val/k10/9.png"
    ]  # fmt: skip
    statuses = dict(line.split()[:2] for line in cli("data", "list", "--data=data").out.splitlines())
    assert (statuses["set"], statuses["good"]) == ("unusable", "present")


def test_images_in_two_splits_are_accepted_with_a_note_everywhere(cli, out):
    write(
        out.parent / "set", DIVIDED | {f"test/k25/{n}.png": DIVIDED[f"train/k00/{n}.png"] for n in range(4)}
    )
    note = "identical images lie in two splits: 4 in both k00 (train) and k25 (test)"
    assert note in cli("sweep", on("set")).err
    assert cli("report", "s").code == 0
    page = (out / "sweeps/s/report.html").read_text()
    for said in (cli("data", "show", "set").out, cli("sweep", on("set"), "--dry-run").out, page):
        assert note in said and "by its folders train, val, test" in said
    with pytest.warns(UserWarning, match=re.escape(note)):
        seqml.train(on("set")["trial"])


def test_twelve_bits_in_sixteen_get_a_warning_and_an_option(cli, out):
    grey = {name: noise(name, (8, 8)) for name in DIVIDED}
    write(out.parent / "eight", {name: encode(pixels) for name, pixels in grey.items()})
    deep = {name: np.rint(pixels * (4095 / 255)).astype(np.uint16) for name, pixels in grey.items()}
    write(
        out.parent / "set",
        {name.replace("png", "tif"): encode(pixels, "TIFF") for name, pixels in deep.items()},
    )
    said = cli("data", "show", "set").out
    assert "only the levels from 0 to 16 of 255" in said and advised(said) == {"name": "set", "bits": 12}
    found = load("set[bits=12]", 8)
    assert (found.fingerprint, found.notes) == (load("eight", 8).fingerprint, ())


def test_a_stored_sweep_says_when_its_data_has_another_split(cli, out):
    write(out.parent / "set", FOLDERS)
    assert "last ran on" not in cli("sweep", on("set")).err + cli("sweep", on("set", seeds=2)).err
    write(out.parent / "set", NAMES)
    note = "set: its images or its split are not those that this sweep last ran on. It now has 10/10/10"
    assert note in cli("sweep", on("set"), "--dry-run").out
    assert note in cli("sweep", on("set")).err


def test_options_can_be_swept(cli, out):
    write(out.parent / "set", FOLDERS)
    sets = ["set", {"name": "set", "split": [10, 10, 10]}]
    assert cli("sweep", sweep_of(TASKS, grid={"dataset": sets})).code == 0
    assert tune.load("s").summary["dataset"].tolist() == ["set", "set[split=10/10/10]"]
    assert "2 cells" in cli("sweep", sweep_of(grid={"domains": {"permutations": sets}}), "--dry-run").out


@pytest.mark.parametrize("parts", [("train", "val", "test"), ("train", "test")])
def test_the_same_few_classes_in_every_split_can_be_kept_with_a_note(cli, out, parts):
    names = [f"{part}/{k}/{n}.png" for part in parts for k in "abcd" for n in range(4)]
    write(out.parent / "set", {name: encode(noise(name)) for name in names})
    refused = cli("sweep", on("set"), "trial.ways=4", "--dry-run").err
    assert "split: [" not in refused
    said = cli("sweep", on(advised(refused)), "trial.ways=4", "--dry-run")
    assert said.code == 0 and "classes that were seen in training" in said.out


@pytest.mark.parametrize("files", [class_files(CLASSES[:12], count=4), class_files(CLASSES, "train/", 4)])
def test_the_advice_to_divide_anew_works_without_validation_classes(cli, out, files):
    write(out.parent / "set", files)
    refused = cli("sweep", on({"name": "set", "val": False}), "--dry-run").err
    assert cli("sweep", on(advised(refused)), "--dry-run").code == 0

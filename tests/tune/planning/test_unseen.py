"""An unseen set is judged by its images, and needs only what is scored of it."""

import io
import re

import numpy as np
import pytest
from PIL import Image

import tune
from seqml import InputError
from seqml.data import load
from seqml.protocols.resolving import resolve
from tests.seqml.data.makers import class_files, encode, write
from tests.seqml.data.thirty import CLASSES, DIVIDED
from tests.tune.sweeps import DOMAINS, real, sweep_of

SHAPES = "synthetic-shapes"
SEVEN = class_files("abcdefg", count=4)


def check(domains, unseen, data=None, size=8):
    config = resolve(DOMAINS | {"domains": domains, "unseen": [unseen], "image_size": size})
    config.fitted({name: load(name, size, data) for name in config.datasets})


def test_another_split_of_a_domain_is_refused(cli):
    unseen = [{"name": SHAPES, "split": [0.5, 0.2, 0.3]}]
    refused = cli("sweep", sweep_of(DOMAINS | {"unseen": unseen}), "--dry-run")
    assert refused.code == 2 and f"is trained on, as the domain {SHAPES}" in refused.err


def test_slices_of_two_different_splits_are_refused():
    with pytest.raises(InputError, match="is trained on"):
        check([f"{SHAPES}[slice=1/2]"], f"{SHAPES}[split=20/0/50,slice=1/3]")


@pytest.mark.parametrize(
    "change",
    [
        lambda pixels: pixels,
        lambda pixels: Image.open(io.BytesIO(encode(pixels, "JPEG"))),
        lambda pixels: Image.fromarray(pixels).resize((40, 40)),
    ],
    ids=["same", "jpeg", "resized"],
)
def test_a_copy_under_other_names_is_refused(change):
    images = load(SHAPES, 24).splits["train"].images[:210]
    data = {"copy": [(change(pixels), n // 30) for n, pixels in enumerate(images)]}
    with pytest.raises(InputError, match=f"trained on, as the domain {SHAPES}"):
        check(["synthetic-colours", SHAPES], "copy[split=0/0/7]", data, 24)


def test_small_glyphs_that_look_alike_from_afar_are_other_images():
    def drawn(stroke):
        """In the same places, so that both sets have the same thumbnails."""
        images = np.full((64, 32, 32), 255, np.uint8)
        for n, image in enumerate(images):
            image[4 * (n // 8) :, 4 * (n % 8) :][:4, :4][stroke] = 0
        return [(image, n // 4) for n, image in enumerate(images)]

    data = {"dashes": drawn(np.s_[1, :]), "bars": drawn(np.s_[:, 1])}
    check(["dashes[split=8/8]"], "bars[split=0/0/1]", data, 32)
    with pytest.raises(InputError, match="is trained on"):
        check(["dashes[split=8/8]"], "dashes[split=0/0/1]", data, 32)


def test_grey_images_are_found_in_a_colour_set():
    grey = [(pixels, n // 20) for n, pixels in enumerate(load("synthetic-glyphs", 8).splits["val"].images)]
    data = {"grey": grey[:140], "mixed": [*grey, *[(load(SHAPES, 8).splits["val"].images[0], 0)]]}
    with pytest.raises(InputError, match=r"have 100\.0% of its test images"):
        check(["mixed"], "grey[split=0/0/7]", data)


@pytest.mark.parametrize(("strays", "runs"), [(2, True), (3, False)])
def test_a_stray_duplicate_or_two_do_not_block_a_sweep(tmp_path, strays, runs):
    copies = {
        f"{label}/0.png": DIVIDED[f"train/{CLASSES[n]}/0.png"] for n, label in enumerate("abc"[:strays])
    }
    write(tmp_path / "set", DIVIDED)
    write(tmp_path / "new", SEVEN | copies)
    if runs:
        check(["set"], "new[split=0/0/7]", tmp_path)
    else:
        with pytest.raises(InputError, match=r"10\.7% of its test images"):
            check(["set"], "new[split=0/0/7]", tmp_path)


def test_one_whole_class_among_many_is_refused():
    noise = np.random.default_rng(0).integers(0, 256, (600, 8, 8, 3), np.uint8)
    own = [(pixels, n // 3) for n, pixels in enumerate(noise)]
    check([SHAPES], "many[split=0/0/1]", {"many": own})
    trained = [(pixels, 200) for pixels in load(SHAPES, 8).splits["train"].images[:3]]
    with pytest.raises(InputError, match=r"0\.5% of its test images"):
        check([SHAPES], "many[split=0/0/1]", {"many": own + trained})


def test_images_that_are_not_scored_may_have_been_trained_on(tmp_path):
    write(tmp_path / "set", DIVIDED)
    trained = {name: content for name, content in DIVIDED.items() if name.startswith("train")}
    write(tmp_path / "new", trained | class_files("abcde", "test/", 4))
    check(["set"], "new[val=false]", tmp_path)


@pytest.mark.parametrize("name", ["omniglot", "cifar-fs", "cub", "tiny-imagenet"])
@pytest.mark.slow
def test_slices_of_real_data_are_unseen(real_data, name):
    check([f"{name}[slice=1/2]"], f"{name}[slice=2/2]", real_data, 28)


def test_a_set_for_testing_alone_changes_no_figure_of_the_domains(cli, out):
    write(out.parent / "seven", SEVEN)
    write(out.parent / "folder", {f"test/{name}": content for name, content in SEVEN.items()})
    refused = cli("sweep", sweep_of(DOMAINS | {"unseen": "seven"}), "--dry-run").err
    advised = re.search(r"\{name: .*?\}", refused)[0]
    assert cli("sweep", sweep_of(), f"trial.unseen=[{advised}]", "--dry-run").code == 0
    cli.runner.trial = real
    grid = {"unseen": [[], [{"name": "seven", "split": [0, 0, 7]}]]}
    assert cli("sweep", sweep_of(DOMAINS | {"forward": True}, grid=grid)).code == 0
    trials = tune.load("s").trials
    figures = trials[["acc", "bwt", "fwt", "val_acc", "val_bwt"]]
    assert figures.notna().all(axis=None) and figures.iloc[0].equals(figures.iloc[1])
    assert trials["unseen_acc"].notna().tolist() == [False, True]
    assert load("folder", 8).fingerprint == load("seven[split=0/0/7]", 8).fingerprint
    assert (
        "the train split of folder has only 0" in cli("sweep", sweep_of(DOMAINS | {"domains": "folder"})).err
    )


def test_it_takes_no_search_away_but_one_for_its_own_accuracy(cli, out):
    write(out.parent / "seven", SEVEN)
    trial = DOMAINS | {"unseen": [{"name": "seven", "split": [0, 0, 7]}]}
    sweep = sweep_of(trial, search={"space": {"lr": [1, 2]}, "sampler": "grid"})
    assert cli("sweep", sweep).code == 0
    refused = cli("sweep", sweep, "search.maximize=val_unseen_acc").err
    assert "seven[split=0/0/7] has no validation classes" in refused

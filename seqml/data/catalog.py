"""The published data sets that seqml knows by name."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from importlib.resources import files


@dataclass(frozen=True)
class Archive:
    """A file as its makers publish it. `folder` is what it unpacks to."""

    file: str
    folder: str
    url: str
    md5: tuple[str, ...]
    megabytes: int


@dataclass(frozen=True)
class Published:
    """The full set's size, and where it comes from. A set without archives has no download."""

    classes: int
    images: int
    terms: str
    archives: tuple[Archive, ...] = ()
    aliases: tuple[str, ...] = ()
    """Its other names, in lower case and without `-` or `_`."""
    places: tuple[str, ...] = ()
    """Such names of folders and archives that may hold it, but do not mean it."""
    no_splits: tuple[str, ...] = ()
    """Patterns for the makers' and libraries' files that look like a split or labels, and are none."""
    labels: str = ""
    """What the names of its classes match, if seqml has no list of them."""


MINIIMAGENET_PICKLES = "mini-imagenet-cache-*.pkl"
_OMNIGLOT = "https://github.com/brendenlake/omniglot/raw/master/python"
_RESEARCH = "non-commercial research"

PUBLISHED = {
    "omniglot": Published(
        1623,
        32_460,
        "MIT licence",
        tuple(
            Archive(f"{folder}.zip", folder, f"{_OMNIGLOT}/{folder}.zip", (md5,), megabytes)
            for folder, md5, megabytes in (
                ("images_background", "68d2efa1b9178cc56df9314c21c6e718", 9),
                ("images_evaluation", "6b91aef0f799c5bb55b94e3f2daec811", 6),
            )
        ),
        aliases=("omniglotpy", "omniglotdataset"),
    ),
    "miniimagenet": Published(
        100,
        60_000,
        _RESEARCH,
        (
            Archive(
                "mini-imagenet.tar.gz",
                "mini-imagenet",
                "https://drive.usercontent.google.com/download"
                "?id=16V_ZlkW4SsnNDtnGmaBRq2OoPmUOc5mY&export=download&confirm=t",
                ("b38f1eb4251fb9459ecc8e7febf9b2eb",),
                1100,
            ),
        ),
        no_splits=(MINIIMAGENET_PICKLES, "*-bookkeeping-*.pkl"),
    ),
    "cifar-fs": Published(
        100,
        60_000,
        "no licence stated",
        (
            Archive(
                "cifar-100-python.tar.gz",
                "cifar-100-python",
                "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
                ("eb9058c3a382ffc7106e4002c42a8d85",),
                170,
            ),
        ),
        aliases=("cifar100fs",),
        places=("cifar100", "cifar100python"),
        no_splits=("train", "test"),
    ),
    "cub": Published(
        200,
        11_788,
        _RESEARCH,
        (
            Archive(
                "CUB_200_2011.tgz",
                "CUB_200_2011",
                "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz?download=1",
                ("97eceeb196236b17998738112f37df78",),
                1150,
            ),
        ),
        aliases=("cub200", "cub2011", "cub2002011", "cubirds", "cubirds200"),
        no_splits=("train_test_split.txt", "images.txt"),
    ),
    "aircraft": Published(
        100,
        10_000,
        _RESEARCH,
        (
            Archive(
                "fgvc-aircraft-2013b.tar.gz",
                "fgvc-aircraft-2013b",
                "https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz",
                # Both are reported for this file.
                ("d4acdd33327262359767eeaa97a4f732", "32eca553f897e747706144f3bb444df0"),
                2750,
            ),
        ),
        aliases=("fgvcaircraft", "fgvcaircraft2013b"),
        no_splits=("images_*.txt",),
    ),
    # For these two, the size is that of the labelled training part.
    "tiny-imagenet": Published(
        200,
        100_000,
        _RESEARCH,
        aliases=("tinyimagenet200",),
        no_splits=("val_annotations.txt", "*_boxes.txt"),
        labels=r"n\d{8}",
    ),
    "gtsrb": Published(
        43,
        39_209,
        "free to use, with a citation",
        aliases=("gtsrbgermantrafficsign",),
        places=("gtsrbfinaltrainingimages", "gtsrbtrainingfixed"),
        no_splits=("Readme*.txt", "GT-*.csv", "Meta.csv"),
        labels=r"0*([1-3]?\d|4[0-2])(_.*)?",
    ),
}


OMNIGLOT_LAKE = "omniglot-lake"
_EVALUATION_ALPHABETS = {
    *("Angelic", "Atemayar_Qelisayer", "Atlantean", "Aurek-Besh", "Avesta", "Ge_ez", "Glagolitic"),
    *("Gurmukhi", "Kannada", "Keble", "Malayalam", "Manipuri", "Mongolian", "Oriya", "Sylheti"),
    *("Old_Church_Slavonic_(Cyrillic)", "Syriac_(Serto)", "Tengwar", "Tibetan", "ULOG"),
}


def lake_split() -> dict[str, str]:
    """Divide Omniglot as its archives do. The background's last 201 characters by name validate."""
    labels = sorted(published_split("omniglot"))
    background = [label for label in labels if label.partition("/")[0] not in _EVALUATION_ALPHABETS]
    splits = dict.fromkeys(labels, "test") | dict.fromkeys(background, "train")
    return splits | dict.fromkeys(background[-201:], "val")


@cache
def published_split(name: str) -> dict[str, str]:
    """The split of each class of a set that has archives."""
    lists = json.loads((files("seqml.data") / "splits" / f"{name}.json").read_bytes())
    return {label: split for split, labels in lists.items() for label in labels}


def has_class(name: str, label: str) -> bool:
    pattern = PUBLISHED[name].labels
    return bool(re.fullmatch(pattern, label)) if pattern else label in published_split(name)


def resembles(name: str, labels: Collection[str]) -> bool:
    """Whether most of these classes are the published set's."""
    return 2 * sum(has_class(name, label) for label in labels) > len(labels)

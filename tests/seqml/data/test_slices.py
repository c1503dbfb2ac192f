"""Slices of a data set's classes, and domains that come back."""

import re

import numpy as np
import pytest
import safetensors.numpy

from seqml.config.data_options import format_names, short_name
from seqml.data import from_object, load
from seqml.errors import InputError
from seqml.protocols.resolving import resolve
from seqml.runtime.trial import run_trial
from tests.seqml.data.makers import archives, write
from tests.tune.sweeps import DOMAINS

SHAPES = "synthetic-shapes"


def fitted(config, datasets):
    return config.fitted(datasets)


def cut(text, root=None, name=SHAPES):
    return load(f"{name}[slice={text}]", 8, root)


def loaded(**settings):
    config = resolve(DOMAINS | settings)
    return config, {name: load(name, 8) for name in config.datasets}


@pytest.mark.parametrize("count", [1, 2, 7, 15])
def test_the_slices_make_up_each_split(count):
    whole, slices = load(SHAPES, 8), [cut(f"{n + 1}/{count}") for n in range(count)]
    for part, split in whole.splits.items():
        own = [each.splits[part] for each in slices]
        assert sum((each.classes for each in own), ()) == split.classes
        assert sum((each.counts for each in own), ()) == split.counts
        assert [len(each.images) for each in own] == [sum(each.counts) for each in own]
        assert np.ptp([len(each.classes) for each in own]) <= 1
        np.testing.assert_array_equal(np.concatenate([each.images for each in own]), split.images)
    other = cut(f"1/{count}", name="synthetic-colours")
    assert len({each.fingerprint for each in (whole, other, *slices)}) == count + 2


def test_objects_with_classes_of_unequal_size():
    pairs = [(np.full((8, 8), 9 * label, np.uint8), label) for label in range(12) for _ in range(1 + label)]
    name = "mine[split=6/0/6,slice=2/3]"
    direct = from_object(name, pairs, 8)
    assert not direct.validates
    for split in (direct.splits["train"], direct.splits["test"]):
        assert len(split.classes) == 2
        assert split.images[:, 0, 0, 0].tolist() == [
            9 * int(k) for k in split.classes for _ in range(1 + int(k))
        ]
    whole = from_object("mine[split=6/0/6]", pairs, 8)
    for asked, given in ((name, whole), (name, direct), ("mine", direct)):
        assert load(asked, 8, {"mine": given}).fingerprint == direct.fingerprint
    with pytest.raises(InputError, match="already loaded"):
        load("mine[split=6/0/6,slice=1/3]", 8, {"mine": direct})


def test_a_slice_of_omniglot_keeps_its_marks_and_is_not_decoded_again(tmp_path, cache):
    for file, files in archives("omniglot").items():
        write(tmp_path / "data" / file, files)
    whole = load("omniglot", 8, tmp_path / "data")
    entries = sorted(cache.rglob("*"))
    own = cut("1/1", tmp_path / "data", "omniglot")
    assert (own.published, own.subset, own.own_split) == ("omniglot", whole.subset, False)
    assert sorted(cache.rglob("*")) == entries


def test_spellings():
    given = [
        {"name": "a", "slice": "2/3"},
        {"name": "b/c", "bits": 9, "slices": 2},
        {"name": "a", "slice": [2, 3]},
    ]
    names = ["a[slice=2/3]", "b/c[bits=9,slice=1/2]", "b/c[bits=9,slice=2/2]", "a[slice=2/3]"]
    assert format_names(given, "domains") == names
    assert format_names([given, given], "grid.domains") == [names, names]
    assert format_names(given[1], "domains") == names[1:3]
    assert [*map(short_name, [*names[:2], "./d/e[split=3/1/1]"])] == [
        "a (2/3)",
        "c[bits=9] (1/2)",
        "e[split=3/1/1]",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({"slice": bad}, "domains.slice: should be such as 2/4")
            for bad in ("0/2", "3/2", 0.5, 2, "1/1001")
        ),
        ({"slices": 0}, "domains.slices: should be greater than or equal to 1"),
        ({"slices": True}, "domains.slices: should be a number"),
        ({"slices": 10**9}, "domains.slices: should be less than or equal to 1000"),
        ({"slices": 2, "slice": "1/2"}, "give `slice` alone"),
        ({"slices": 16}, "cannot be cut into 16 slices: its val split has 15 classes"),
        (
            {"slices": 4},
            "val split of synthetic-shapes[slice=1/4] has only 3 classes. Cut it into fewer slices",
        ),
    ],
)
def test_faults(options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        fitted(*loaded(domains=[{"name": SHAPES, **options}]))


def test_an_unseen_slice_must_not_overlap_what_is_trained():
    def check(trained, unseen):
        fitted(*loaded(domains=[SHAPES + trained], unseen=[SHAPES + unseen]))

    check("[slice=1/3]", "[slice=2/3]")
    check("[slice=3/3]", "[slice=1/2]")
    for pair in (("", "[slice=2/3]"), ("[slice=2/3]", ""), ("[slice=2/3]", "[slice=2/2]")):
        with pytest.raises(InputError, match="is trained on"):
            check(*pair)


def test_a_domain_that_comes_back_has_a_new_head_and_place():
    first, second = (f"{SHAPES}[slice={n}/2]" for n in (1, 2))
    config, datasets = loaded(domains=[first, second, first])
    result = run_trial(config, 0, datasets)
    matrix = result.scores["matrix"]
    assert [len(row) for row in matrix] == [1, 2, 3]
    assert result.metrics[f"acc.{first}"] == matrix[2][2]
    assert result.metrics["acc"] == pytest.approx(np.mean(matrix[2]))
    parts = {name.split(".")[0] for name in safetensors.numpy.load(result.weights)}
    assert parts == {"trunk", "head0", "head1", "head2"}


def test_too_many_slices_in_all():
    with pytest.raises(InputError, match="more than 50,000 data sets"):
        format_names([[{"name": "a", "slices": 1000}]] * 10_000, "grid.domains")

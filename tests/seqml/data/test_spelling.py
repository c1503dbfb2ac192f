"""How a data set's name or path is spelt changes neither its rotations nor a trial's id."""

import pickle

import pytest
from PIL import Image

from seqml.data import load
from seqml.protocols.resolving import resolve
from seqml.runtime.identity import trial_id
from seqml.runtime.trial import start
from tests import tiny
from tests.seqml.data.makers import SPLITS, archives, class_files, published_images, split_files, write
from tests.seqml.data.test_torchmeta import write_torchmeta


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    files = {name: content for part in archives("omniglot").values() for name, content in part.items()}
    write(tmp_path / "omniglot", files)
    write(tmp_path / "packed" / "omniglot.zip", files)
    (tmp_path / "chars").symlink_to("omniglot")
    (tmp_path / "again").symlink_to(tmp_path / "chars")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def trial(name, data=None):
    """Whether its classes are rotated, and its id."""
    config = resolve(tiny.DOMAINS | {"domains": [name]})
    datasets = {name: load(name, config.image_size, data)}
    return start(config, 0, datasets).samplers["train"][0].rotate, trial_id(config, 0, datasets)


@pytest.fixture
def rotated(folder):
    return True, trial("omniglot", folder)[1]


@pytest.mark.parametrize(
    ("inside", "name"),
    [
        *((".", name) for name in ("./omniglot", "omniglot/", "{}/omniglot", "chars", "./again")),
        ("packed", "omniglot.zip"),
        ("omniglot", "."),
        ("omniglot/images_background", ".."),
    ],
)
def test_every_path_to_omniglot_is_omniglot(folder, monkeypatch, rotated, inside, name):
    monkeypatch.chdir(inside)
    assert trial(name.format(folder)) == rotated


def test_so_is_every_way_to_give_it_another_name(folder, rotated):
    class OmniglotClassDataset:
        def __init__(self, split):
            self.images = {k[1]: v for k, v in published_images("omniglot").items() if k[0] == split}
            self.labels = [["images_background", *label.split("/")] for label in self.images]
            self.num_classes = len(self.labels)

        def __getitem__(self, index):
            return [(Image.fromarray(~pixels), index) for pixels in list(self.images.values())[index]]

    (folder / "hdf5").symlink_to(write_torchmeta(folder / "torchmeta", "omniglot"))
    objects = {split: OmniglotClassDataset(split) for split in SPLITS}
    for given in (folder / "omniglot", "hdf5", load("omniglot", 17, folder), objects):
        assert trial("mine", {"mine": given}) == rotated


def test_other_data_is_rotated_only_under_omniglots_name(folder):
    mine = load(str(write(folder / "omniglot" / "mine", split_files())), 17)
    assert not trial("omniglot/mine")[0]
    assert trial("omniglot", {"omniglot": mine})[0]


def joint(*domains):
    return resolve(tiny.DOMAINS | {"method": "joint", "domains": domains})


@pytest.mark.parametrize(
    "order",
    [
        ("B", "a", "a-b", "chars", "cub", "omniglot"),
        ("z/a.zip", "a-b", "/b/", "./c", "~/d.tar.gz"),
        ("aircraft", "x/CUB_200_2011.tgz", "d", "./chars", "p"),
        ("z/a/set", "./b/set.zip", "a/c/set", "b/c/set"),
    ],
)
def test_joint_sorts_by_the_data_sets_own_names(order):
    assert joint(*order).domains == joint(*order[::-1]).domains == order


def test_an_order_that_was_set_survives_pickling_and_is_run():
    config = pickle.loads(pickle.dumps(joint("a", "b").model_copy(update={"domains": ("b", "a")})))
    assert config.domains == ("b", "a")
    assert tiny.run_trial(config, 0, tiny.data_for(config)).config["domains"] == ["b", "a"]


def test_a_link_with_another_name_still_gives_a_set_the_users_own_split(tmp_path):
    write(tmp_path / "cub", class_files([f"bird{number}" for number in range(6)]))
    (tmp_path / "birds").symlink_to("cub")
    assert sum(len(split.classes) for split in load("birds", 8, tmp_path).splits.values()) == 6

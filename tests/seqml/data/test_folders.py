import unicodedata

import pytest

from seqml.data import load, pending_download
from seqml.data.sources import files as data_files
from seqml.errors import InputError
from tests.seqml.data.makers import SPLITS, class_files, contents, encode, noise, split_files, write

FORMS = ["mine", "mine.zip", "mine.ZIP", "mine.tar.gz", "mine.tar"]
CLASSES = [f"class{n:02d}" for n in range(25)]
IMAGE = encode(noise("extra"))


def classes(dataset):
    return {name: list(split.classes) for name, split in dataset.splits.items()}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return load(str(write(tmp_path_factory.mktemp("clean"), split_files())), 8, None)


def test_every_image_reaches_its_class_and_split(clean):
    assert contents(clean) == {
        (split, label): sorted(noise((label, n)).tobytes() for n in range(2))
        for split, labels in SPLITS.items()
        for label in labels
    }
    assert clean.splits["train"].images.shape == (6, 8, 8, 3)
    assert not clean.splits["train"].images.flags.writeable
    assert not clean.subset


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("wrapper", ["", "./", "mine/", "a/b/"])
def test_container_wrapper_and_order_change_nothing(tmp_path, clean, form, wrapper):
    write(tmp_path / form, {wrapper + name: content for name, content in reversed(split_files().items())})
    assert pending_download("mine", tmp_path) is None
    assert load("mine", 8, tmp_path).fingerprint == clean.fingerprint


@pytest.mark.parametrize("form", FORMS)
def test_clutter_and_file_names_change_nothing(tmp_path, clean, form):
    files = {
        name.replace("0.png", "z.PNG").replace("1.png", "a b.JPG"): content
        for name, content in split_files().items()
    }
    clutter = [
        *(".DS_Store", "train/.DS_Store", "train/ant/._z.PNG", "__MACOSX/train/ant/z.PNG", "README.md"),
        *("train/ant/Thumbs.db", "train/labels.csv", "train/ant/.ipynb_checkpoints/z.png", "notes/todo.txt"),
    ]
    dataset = load(str(write(tmp_path / form, files | dict.fromkeys(clutter, b"junk"))), 8, None)
    assert (dataset.fingerprint, classes(dataset)) == (clean.fingerprint, SPLITS)


@pytest.mark.parametrize(
    "names", ["train valid test", "Training Validation TEST", "meta-train meta_val testing"]
)
def test_other_spellings_of_the_splits(tmp_path, clean, names):
    write(tmp_path / "mine", split_files(dict(zip(names.split(), SPLITS.values(), strict=True))))
    assert load("mine", 8, tmp_path).fingerprint == clean.fingerprint


def test_a_zip_with_backslashes(tmp_path, clean):
    write(tmp_path / "mine.zip", {name.replace("/", "\\"): x for name, x in split_files().items()})
    assert load("mine", 8, tmp_path).fingerprint == clean.fingerprint


def test_linked_folders_are_followed_but_not_in_circles(tmp_path, clean):
    real = write(tmp_path / "real", split_files())
    (tmp_path / "mine").mkdir()
    for split in SPLITS:
        (tmp_path / "mine" / split).symlink_to(real / split)
    (real / "train" / "ant" / "up").symlink_to(real / "train")
    assert load("mine", 8, tmp_path).fingerprint == clean.fingerprint


def test_the_fingerprint_follows_pixels_and_class_sizes_but_not_names(tmp_path, clean):
    def fingerprint(folder, files):
        return load(str(write(tmp_path / folder, files)), 8, None).fingerprint

    files = split_files()
    assert fingerprint("renamed", {k.replace("ant", "ape"): v for k, v in files.items()}) == clean.fingerprint
    assert fingerprint("edited", files | {"test/gnu/0.png": IMAGE}) != clean.fingerprint
    same = dict.fromkeys(files, IMAGE)
    moved = {name.replace("ant/1", "bee/2"): IMAGE for name in files}
    assert fingerprint("same", same) != fingerprint("moved", moved)


def test_classes_without_splits_get_a_fixed_disjoint_split(tmp_path):
    folder = load(str(write(tmp_path / "a", class_files(CLASSES))), 8, None)
    zipped = load(str(write(tmp_path / "b.zip", class_files(CLASSES[::-1], "top/"))), 8, None)
    assert folder.fingerprint == zipped.fingerprint
    split = classes(folder)
    assert sorted(split["train"] + split["val"] + split["test"]) == CLASSES
    # Stored results rest on this split, so it never changes.
    assert split["val"] == ["class00", "class03", "class06", "class17"]
    assert split["test"] == ["class01", "class07", "class09", "class10", "class18"]


def test_a_class_may_be_called_train(tmp_path):
    dataset = load(str(write(tmp_path / "mine", class_files(["train", "test", "bus"]))), 8, None)
    assert sorted(label for _, label in contents(dataset)) == ["bus", "test", "train"]


def test_accents_as_macos_zips_them(tmp_path):
    labels = [f"{letter}cole" for letter in "éèêëàâîïôù"]
    linux = load(str(write(tmp_path / "linux", class_files(labels))), 8, None)
    # zipfile marks every name that is not ASCII as UTF-8, so the bytes are patched in afterwards.
    files = {f"@{i}@cole/{n}.png": encode(noise((x, n))) for i, x in enumerate(labels) for n in range(2)}
    content = write(tmp_path / "mac.zip", files).read_bytes()
    for i, label in enumerate(labels):
        content = content.replace(f"@{i}@cole".encode(), unicodedata.normalize("NFD", label).encode())
    (tmp_path / "mac.zip").write_bytes(content)
    assert contents(load("mac", 8, tmp_path)) == contents(linux)


@pytest.mark.parametrize("form", ["mine", "mine.zip", "mine.tgz"])
@pytest.mark.parametrize(
    ("files", "message"),
    [
        (split_files({"train": ["a"], "test": ["b"]}), "no val split"),
        (split_files({"train": ["a", "b", "c"]}), "no val or test split"),
        (split_files() | class_files(["ant"], "test/"), "class ant in both test and train"),
        (split_files() | class_files(["hen"], "valid/"), "two val folders"),
        (split_files() | class_files(["hen"], "extra/"), "under extra"),
        (split_files() | {"val/hen/": b""}, "val/hen holds no images"),
        (class_files(CLASSES) | {"hen/notes.txt": b""}, "hen holds no images"),
        (split_files() | {"train/stray.png": IMAGE}, "train/stray.png is in no class"),
        (class_files(CLASSES) | {"stray.png": IMAGE}, "stray.png is in no class"),
        (split_files() | {"train/ant/small/0.png": IMAGE}, "ant/small/0.png .* do not fit one layout"),
        (class_files(["a/x", "a/y", "b/x", "b/z"]), "do not fit one layout"),
        (class_files(["a", "b"]), "too few classes"),
        ({"notes.txt": b""}, "holds no images"),
        (split_files() | {"val/dog/cut.png": IMAGE[:120]}, "val/dog/cut.png: .*truncated"),
        (split_files() | {"val/dog/cut.jpg": encode(noise(0, (64, 64)), "JPEG")[:-900]}, "val/dog/cut.jpg"),
        (split_files() | {"val/dog/empty.jpg": b""}, "val/dog/empty.jpg: it is not a JPEG"),
        (split_files() | {"val/dog/phone.HEIC": b"\0\0\0\x18ftypheic"}, "val/dog/phone.HEIC"),
    ],
)
def test_a_doubtful_layout_or_bad_image_is_named(tmp_path, form, files, message):
    write(tmp_path / form, files)
    with pytest.raises(InputError, match=message):
        load("mine", 8, tmp_path)


def test_a_broken_link_is_named(tmp_path):
    (write(tmp_path / "mine", split_files()) / "val/dog/gone.png").symlink_to("nothing")
    with pytest.raises(InputError, match=r"The link .*val/dog/gone\.png"):
        load("mine", 8, tmp_path)


@pytest.mark.parametrize("form", ["mine.zip", "mine.tgz", "mine.tar"])
@pytest.mark.parametrize(
    "damage", [lambda x: x[: len(x) // 2], lambda x: b"<html>Sign in</html>", lambda x: b""]
)
def test_a_damaged_archive_is_named(tmp_path, form, damage):
    path = write(tmp_path / form, class_files(CLASSES))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"{form} is not a whole archive"):
        load("mine", 8, tmp_path)


def test_a_damaged_header_does_not_end_a_tar_early(tmp_path):
    path = write(tmp_path / "mine.tar", class_files(CLASSES))
    path.write_bytes(path.read_bytes().replace(b"class20/0", b"cXass20/0"))
    with pytest.raises(InputError, match="not a whole archive"):
        load("mine", 8, tmp_path)


def test_an_oversized_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(data_files, "MAX_FILE_BYTES", 2**20)
    write(tmp_path / "mine.tgz", split_files() | {"val/dog/big.png": bytes(2**21)})
    with pytest.raises(InputError, match=r"big\.png is larger than the limit of 1 MiB"):
        load("mine", 8, tmp_path)


@pytest.mark.parametrize("form", ["mine.zip", "mine.tgz"])
def test_an_archive_is_never_unpacked(tmp_path, cache, clean, form):
    escapes = {"../escaped.txt": b"x", f"{tmp_path}/absolute.txt": b"x"}
    path = write(tmp_path / "data" / form, split_files() | escapes)
    assert load("mine", 8, path.parent).fingerprint == clean.fingerprint
    written = {file for file in tmp_path.rglob("*") if file.is_file()} - {path}
    assert {file.parent for file in written} == {cache / "arrays"}


def test_paths_as_users_type_them(tmp_path, monkeypatch, clean):
    write(tmp_path / "sets" / "my set.zip", split_files())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    typed = [
        ("./sets/my set.zip", None),
        ("~/sets/my set.zip", None),
        ("my set.zip", "sets"),
        ("my set", "~/sets/"),
    ]
    for name, root in typed:
        dataset = load(name, 8, root)
        assert (dataset.name, dataset.fingerprint) == (name, clean.fingerprint)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("omniglott", "Did you mean omniglot"),
        ("CIFAR_FZ", "Did you mean cifar-fs"),
        ("synthetic-colors", "Did you mean synthetic-colours"),
        ("flowres", "Did you mean flowers"),
        ("zzz/qqq", "no data set zzz/qqq"),
        ("gtsrb", "has no download"),
        ("notes.txt", "not a folder or an archive"),
        ("", "not a data set's name"),
        ("x" * 300, "xxx"),
    ],
)
def test_a_wrong_name_is_refused(tmp_path, name, message):
    write(tmp_path, {"flowers/": b"", "notes.txt": b""})
    with pytest.raises(InputError, match=message):
        pending_download(name, tmp_path)


def test_a_mistyped_data_folder_starts_no_download(tmp_path):
    with pytest.raises(InputError, match="dtaa does not exist"):
        load("omniglot", 8, tmp_path / "dtaa")

"""Readers for the published sets, in their makers' layouts or as class folders."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch

from PIL import Image

from seqml.data import layout
from seqml.data.catalog import published_split
from seqml.data.files import Entry
from seqml.data.pickles import plain, read_pickle, text
from seqml.data.source import Reading, Sample
from seqml.data.splitting import split_named
from seqml.errors import InputError

MINIIMAGENET_PICKLES = "mini-imagenet-cache-*.pkl"
BY = "the published class split"
NO_SPLITS = ("train_test_split.txt",)
"""The makers' files that divide images, not classes."""


def read_published(name: str, given: str, entries: Sequence[Entry], where: object) -> Reading:
    """A set with a published class split, which the user's lists replace. `given` is its full name."""
    files = [entry for entry in entries if entry.opener]
    if name == "cifar-fs" and (pickles := _named(files, "meta", "train", "test")):
        return Reading(_cifar(pickles, where))
    if name == "miniimagenet" and (
        pickles := [f for f in files if fnmatch(f.parts[-1], MINIIMAGENET_PICKLES)]
    ):
        return Reading(_miniimagenet(pickles))
    if name == "aircraft" and (
        lists := _named(
            files, *(f"images_variant_{part}.txt" for part in ("train", "val", "trainval", "test"))
        )
    ):
        return _aircraft(lists, layout.images_in(files), where)
    if name == "cub" and any("images" in entry.parts[:-1] for entry in entries):
        # The segmentation masks are often unpacked beside them.
        masks = {image for image in layout.images_in(entries) if "images" not in image.parts[:-1]}
        entries = [entry for entry in entries if entry not in masks]
    if not layout.images_in(files):
        return layout.read_folders(given, entries, where)
    return layout.read_lists(given, entries, NO_SPLITS) or _class_folders(name, given, entries, where)


def _named(files: Iterable[Entry], *names: str) -> list[Entry]:
    return [file for file in files if file.parts[-1] in names]


def _split_of(name: str, label: str, where: object) -> str:
    if label not in published_split(name):
        raise InputError(
            f"{where} has the class {label}, which is not in the published split of {name}. "
            "To use it as a data set of your own, give it another name."
        )
    return published_split(name)[label]


def _class_folders(name: str, given: str, entries: Sequence[Entry], where: object) -> Reading:
    """Class folders at any depth. Split folders above them must agree with the published split."""
    images = layout.images_in(entries)
    depth = 2 if name == "omniglot" else 1
    # A folder's name cannot hold the slash of F/A-18.
    spelling = {label.replace("/", "-"): label for label in published_split(name)}
    folders = ["/".join(image.parts[-1 - depth : -1]) for image in images]
    labels = [spelling.get(folder, folder) for folder in folders]
    if not images or (layout.has_split_folders(images) and published_split(name).keys().isdisjoint(labels)):
        return layout.read_folders(given, entries, where)
    seen: dict[tuple[str, str], Entry] = {}
    for image, label in zip(images, labels, strict=True):
        if not label:
            raise InputError(f"The image {image} is in no class.")
        split = _split_of(name, label, where)
        folder = split_named(image.parts[-2 - depth]) if len(image.parts) > depth + 1 else None
        if folder not in (None, split):
            raise InputError(
                f"{where} has the class {label} in {folder}, but the published split of {name} has it in "
                f"{split}. To use a split of your own, give the data set another name."
            )
        if (first := seen.setdefault((label, image.parts[-1]), image)) is not image:
            raise InputError(f"{where} holds one image twice: {first} and {image}. Remove one copy.")
    layout.check_no_empty_class(entries, images)
    return layout.samples(zip(images, labels, strict=True), published_split(name), BY)


def _aircraft(lists: Iterable[Entry], images: Sequence[Entry], where: object) -> Reading:
    """A class is a variant, with its images from all of the makers' own splits."""
    variants = {}
    for entry in lists:
        with _expecting(entry, "a list of images and variants"):
            lines = filter(None, map(str.strip, entry.read().decode("utf-8-sig").splitlines()))
            variants.update({f"{number}.jpg": label for number, label in (x.split(" ", 1) for x in lines)})
    for label in variants.values():
        _split_of("aircraft", label, where)
    by_name = {image.parts[-1]: image for image in images if image.parts[-2:-1] == ("images",)}
    if missing := sorted(variants.keys() - by_name.keys()):
        raise InputError(f"{where} lacks {len(missing)} of the images that it lists, such as {missing[0]}.")
    labelled = ((image, variants[file]) for file, image in by_name.items() if file in variants)
    return layout.samples(labelled, published_split("aircraft"), BY)


def _cifar(pickles: Sequence[Entry], where: object) -> Iterator[Sample]:
    """A class has its images from both of CIFAR-100's own splits."""
    by_name = {entry.parts[-1]: entry for entry in pickles}
    if missing := sorted({"meta", "train", "test"} - by_name.keys()):
        raise InputError(f"{where} lacks CIFAR-100's file {missing[0]}.")
    (names,) = read_pickle(by_name.pop("meta"), "fine_label_names")
    for entry in by_name.values():
        rows, numbers = read_pickle(entry, "data", "fine_labels")
        with _expecting(entry, "CIFAR-100's images and labels"):
            for pixels, number in zip(
                rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), numbers, strict=True
            ):
                label = text(names[number])
                yield Sample(
                    _split_of("cifar-fs", label, entry), label, Image.fromarray(pixels), str(entry), BY
                )


def _miniimagenet(pickles: Iterable[Entry]) -> Iterator[Sample]:
    seen: dict[str, Entry] = {}
    for entry in pickles:
        images, rows = read_pickle(entry, "image_data", "class_dict")
        with _expecting(entry, "miniImageNet's images and classes"):
            for key, numbers in rows.items():
                label = text(key)
                split = _split_of("miniimagenet", label, entry)
                if (first := seen.setdefault(label, entry)) is not entry:
                    raise InputError(f"Both {first} and {entry} hold the class {label}. Remove one copy.")
                for number in plain(numbers):
                    yield Sample(split, label, Image.fromarray(images[number].copy()), str(entry), BY)
        del images  # Up to 800 MB: let it go before the next is read.


@contextmanager
def _expecting(entry: Entry, what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{entry} does not hold {what}: {error}.") from error

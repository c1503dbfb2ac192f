"""Readers for the published sets, in their makers' layouts or as class folders."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch

from PIL import Image

from seqml.config.data_options import parse
from seqml.data.catalog import MINIIMAGENET_PICKLES, PUBLISHED, has_class, published_split, resembles
from seqml.data.source import Reading, Sample
from seqml.data.sources import layout
from seqml.data.sources.files import Entry
from seqml.data.sources.list_files import lists_among
from seqml.data.sources.listed import file_names
from seqml.data.sources.lists import read_rows
from seqml.data.sources.pickles import plain, read_pickle, text
from seqml.data.sources.training_part import read_training_part
from seqml.data.splitting import split_named
from seqml.errors import InputError

BY = "the published class split"


def read_published(name: str, given: str, entries: Sequence[Entry], where: object, sure: bool) -> Reading:
    """The user's lists replace the published split. `given` is the data set's full name.

    Unless `sure` to be that set, it is read as the user's own if its classes are not the published ones.
    """
    known = PUBLISHED[name].no_splits
    if not PUBLISHED[name].archives:
        return read_training_part(name, given, entries) or layout.read_folders(given, entries, where, known)
    divided = [entry for entry in entries if len(entry.parts) == 3 and split_named(entry.parts[0])]
    pairs = {(image.parts[0], image.parts[1]) for image in layout.images_in(divided)}
    if not sure and len(dict(pairs)) > 1 and len({label for _, label in pairs}) == len(pairs):
        # The user's split of the classes, perhaps beside the makers' files that it was made from.
        beside = {archive.folder for archive in PUBLISHED[name].archives}
        return layout.read_folders(given, [e for e in entries if e.parts[0] not in beside], where)
    if reading := _labelled_by_makers(name, [entry for entry in entries if entry.opener], where, sure):
        return _relisted(name, given, entries, reading)
    images = layout.images_in(entries)
    if not images or not (sure or resembles(name, set(_labels(name, images)))):
        return layout.read_folders(given, entries, where)
    if spare := _spare(name, images):
        entries = [entry for entry in entries if not spare(entry)]
    if reading := layout.read_lists(given, entries, known):
        return _with_published_split(name, reading, where, sure)
    return _class_folders(name, given, entries, where, sure)


def _with_published_split(name: str, reading: Reading, where: object, sure: bool) -> Reading:
    """Add the published split to the classes that a table gave, unless it gave a split too."""
    spelling = _spelling(name)
    labels = [spelling.get(sample.label, sample.label) for sample in reading.samples]
    if any(sample.split for sample in reading.samples) or not (sure or {*labels} <= {*published_split(name)}):
        return reading
    samples = [
        sample._replace(split=_split_of(name, label, where), label=label, by=BY)
        for sample, label in zip(reading.samples, labels, strict=True)
    ]
    return reading._replace(samples=samples)


def _labelled_by_makers(name: str, files: Sequence[Entry], where: object, sure: bool) -> Reading | None:
    if name == "cifar-fs" and (pickles := _named(files, "meta", "train", "test")):
        return Reading(_cifar(pickles, where)) if sure or _named(pickles, "meta") else None
    if name == "miniimagenet" and (
        pickles := [f for f in files if fnmatch(f.parts[-1], MINIIMAGENET_PICKLES)]
    ):
        return Reading(_miniimagenet(pickles))
    variants = (f"images_variant_{part}.txt" for part in ("train", "val", "trainval", "test"))
    if name == "aircraft" and (lists := _named(files, *variants)):
        return _aircraft(lists, layout.images_in(files), where)
    return None


def _relisted(name: str, given: str, entries: Sequence[Entry], reading: Reading) -> Reading:
    """Where the makers' files give each image its class, a user's lists can still divide the classes."""
    options = parse(given)[1]
    lists = lists_among(entries, layout.images_in(entries), PUBLISHED[name].no_splits, divided=False)
    if options.split or not lists:
        return reading
    splits, fault = dict[str, str](), f"The data set {given} seems to have a split, which seqml cannot use."
    try:
        for row in (row for entry in lists for row in read_rows(entry, options.label)):
            label = _spelling(name).get(own := row.label or " ".join(row.cells), own)
            if not row.split:
                raise InputError(f"{row.where} is in none of train, val and test")
            if not has_class(name, label):
                raise InputError(f"{row.where}: {label!r:.80} is not a class of {name}")
            if splits.setdefault(label, row.split) != row.split:
                raise InputError(f"{row.where}: {label} is in {splits[label]} too")
    except InputError as error:
        raise InputError(f"{fault} {error}. For the published split, move the lists away.") from None
    by = f"the lists {file_names(lists)}"
    samples = (s._replace(split=splits[s.label], by=by) for s in reading.samples if s.label in splits)
    left = len(published_split(name)) - len(splits)
    return Reading(samples, (f"classes in no list are left out: {left:,}",) * bool(left))


def _spare(name: str, images: Sequence[Entry]) -> Callable[[Entry], bool] | None:
    """CUB's masks are often unpacked beside its images, and learn2learn copies those of CIFAR-FS."""
    if name == "cub" and any("images" in image.parts[:-1] for image in images):
        return {image for image in images if "images" not in image.parts[:-1]}.__contains__
    if name == "cifar-fs" and any(image.parts[-4:-2] == ("cifar100", "data") for image in images):
        return lambda entry: "processed" in entry.parts
    return None


def _spelling(name: str) -> dict[str, str]:
    """A folder's name cannot hold the slash of F/A-18."""
    return {label.replace("/", "-"): label for label in published_split(name)}


def _labels(name: str, images: Iterable[Entry]) -> list[str]:
    spelling, folders = _spelling(name), ("/".join(i.parts[-1 - _depth(name) : -1]) for i in images)
    return [spelling.get(folder, folder) for folder in folders]


def _depth(name: str) -> int:
    return 2 if name == "omniglot" else 1


def _named(files: Iterable[Entry], *names: str) -> list[Entry]:
    return [file for file in files if file.parts[-1] in names]


def _split_of(name: str, label: str, where: object) -> str:
    if label not in published_split(name):
        raise InputError(
            f"{where} has the class {label}, which is not in the published split of {name}. "
            "To use it as a data set of your own, give it another name."
        )
    return published_split(name)[label]


def _class_folders(name: str, given: str, entries: Sequence[Entry], where: object, sure: bool) -> Reading:
    """Class folders at any depth. Split folders above them follow the published split, or divide images."""
    images, above = layout.images_in(entries), -2 - _depth(name)
    labels = _labels(name, images)
    folders = [split_named(i.parts[above]) if len(i.parts) >= -above else None for i in images]
    pairs, theirs = set(zip(labels, folders, strict=True)), published_split(name)
    pooled = min(Counter(label for label, folder in pairs if folder).values(), default=0) > 1
    fits = all(label in theirs and (pooled or folder in (None, theirs[label])) for label, folder in pairs)
    if not (sure or fits) or (layout.has_split_folders(images) and theirs.keys().isdisjoint(labels)):
        return layout.read_folders(given, entries, where)
    seen: dict[tuple[str, str, object], Entry] = {}
    for image, label, folder in zip(images, labels, folders, strict=True):
        if not label:
            raise InputError(f"The image {image} is in no class.")
        split = _split_of(name, label, where)
        if folder not in (None, split) and not pooled:
            raise InputError(
                f"{where} has the class {label} in {folder}, but the published split of {name} has it in "
                f"{split}. To use a split of your own, give the data set another name."
            )
        if (first := seen.setdefault((label, image.parts[-1], pooled and folder), image)) is not image:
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

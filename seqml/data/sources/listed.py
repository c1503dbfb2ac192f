"""What a data set's lists say together. Each of them is used, or agrees with the others, or is refused."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from seqml.config.data_options import advice, parse
from seqml.data.sources.files import Entry
from seqml.data.sources.image_index import ImageIndex
from seqml.data.sources.list_files import ImageNames, named_for_labels
from seqml.data.sources.list_rows import MOST_NAMED, Listed, folder_of, one_to_one, resolve, split_above
from seqml.data.sources.lists import read_rows
from seqml.data.splitting import split_named
from seqml.errors import InputError

Lists = Mapping[Entry, Sequence[Listed]]


class ListError(InputError):
    """The list `entry` cannot be used."""

    def __init__(self, entry: Entry, message: str) -> None:
        super().__init__(message)
        self.entry = entry


def listed(name: str, lists: Sequence[Entry], images: Sequence[Entry]) -> list[Listed]:
    """Find the images that the lists choose. Empty if the lists give neither classes nor a split."""
    try:
        return _combined(name, lists, images)
    except ListError as error:
        unwanted = [entry for entry in lists if _family(entry) == _family(error.entry)]
        kept = [entry for entry in lists if entry not in unwanted]
        tables = list(filter(ImageNames(images).is_table, lists))
        if parse(name)[1].split and error.entry not in tables:  # The option replaces lists of classes.
            return listed(name, tables, images)
        fault = f"The data set {name} seems to have a split or labels in {file_names(lists)}. {error}."
        way = ignoring(name, unwanted, kept, images)
        if kept:
            fault += f" To do without {file_names(unwanted)}: {way}."
        elif len({folder for folder in map(folder_of, images) if not split_named(folder)}) > 1:
            fault += f" To go by the folders alone: {way}."
        raise InputError(fault) from None


def file_names(lists: Sequence[Entry]) -> str:
    names = ", ".join("/".join(entry.parts[-2:]) for entry in lists[:MOST_NAMED])
    return f"{names} and {len(lists) - MOST_NAMED:,} more" if len(lists) > MOST_NAMED else names


def _family(entry: Entry) -> list[str]:
    """What the lists of one split into train, val and test have in common."""
    words = re.split(r"([^a-z]+|class(?:es)?|list)", "/".join(entry.parts).lower())
    return [word for word in words if not split_named(word, further=True)]


def ignoring(
    name: str, unwanted: Sequence[Entry], kept: Sequence[Entry], images: Sequence[Entry] = ()
) -> str:
    """Advice that names each list's outermost folder that holds nothing else, or else spares the `kept`."""
    needed = {part for entry in kept for part in entry.parts}
    of_images = {part for image in images for part in image.parts}
    choices = [[part for part in entry.parts if part not in needed] for entry in unwanted]
    if not all(choices):
        return "move them out of the data set"
    names = (next((part for part in parts if part not in of_images), parts[-1]) for parts in choices)
    patterns = dict.fromkeys(re.sub(r"[\[\],]", "?", own) for own in names)
    return advice(name, ignore=[*parse(name)[1].ignore, *patterns])


def _combined(name: str, lists: Sequence[Entry], images: Sequence[Entry]) -> list[Listed]:
    index, label, rows = ImageIndex(images), parse(name)[1].label, {}
    for entry in lists:
        with _blaming(entry):
            rows[entry] = read_rows(entry, label)

    def resolved(entry: Entry, classes: Mapping[str, Sequence[Entry]]) -> list[Listed]:
        with _blaming(entry):
            return resolve(name, entry, rows.pop(entry), index, classes)

    unsplit = {entry: resolved(entry, {}) for entry in lists if not rows[entry][0].split}
    tables = {entry: own for entry, own in unsplit.items() if own[0].label is not None}
    chosen = _by_folder([*_merged(tables).values()], index)
    unnamed = [entry for entry in tables if not named_for_labels(entry)]
    if unnamed and index.in_folders and not label:
        _check_keeps_folders(unnamed[0], chosen, images)
    if rows:
        classes = defaultdict(list)
        for each in chosen:
            classes[each.label or ""].append(each.image)
        splits: Lists = {entry: _by_folder(resolved(entry, classes), index) for entry in [*rows]}
        splits = _with_labels(splits, {each.image: each.label for each in chosen}, index)
        chosen = [*_merged(_most_precise(splits)).values()]
    by_image = {each.image: each for each in chosen}
    for entry in (entry for entry in unsplit if entry not in tables):
        _check_names_all(entry, unsplit[entry], by_image or images)
    return [by_image[image] for image in images if image in by_image]


@contextmanager
def _blaming(entry: Entry) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ListError(entry, str(error)) from None


def _merged(lists: Lists) -> dict[Entry, Listed]:
    merged: dict[Entry, Listed] = {}
    for entry, own in lists.items():
        for each in own:
            first = merged.setdefault(each.image, each)
            if (first.split, first.label) != (each.split, each.label):
                places = (" in ".join(filter(None, (one.label, one.split))) for one in (first, each))
                raise ListError(entry, f"{each.image} is listed as {', and as '.join(places)}")
    return merged


def _by_folder(found: list[Listed], images: ImageIndex) -> list[Listed]:
    """Replace labels that only repeat the folders by those. Numbers may start again in each split."""
    files = [each for each in found if not each.whole]
    if not all(each.label and _class_folder(each.image, images) for each in files):
        return found
    pairs = {(split_above(each.image), each.label, folder_of(each.image)) for each in files}
    if one_to_one(pair[1:] for pair in pairs) or one_to_one((pair[:2], pair[2]) for pair in pairs):
        return [each if each.whole else each._replace(label=folder_of(each.image)) for each in found]
    return found


def _class_folder(image: Entry, images: ImageIndex) -> str:
    """The name of its folder, if that could be a class's."""
    return folder_of(image) if images.in_folders and not split_named(folder_of(image)) else ""


def _with_labels(lists: Lists, table: Mapping[Entry, str | None], images: ImageIndex) -> Lists:
    """Give each image without a class that of the `table`, or else of its folder."""
    given = [
        (each.image, each.label) for own in lists.values() for each in own if each.label and not each.whole
    ]
    by_folder = all(label == folder_of(image) for image, label in (*given, *table.items()))

    def label(image: Entry) -> str:
        return table.get(image) or (_class_folder(image, images) if by_folder else "")

    found = {}
    for entry, own in lists.items():
        if not one_to_one(
            (each.label, table[each.image]) for each in own if each.label and each.image in table
        ):
            raise ListError(entry, f"{entry} gives other classes than the table of labels beside it")
        found[entry] = [
            each._replace(label=label(each.image)) if each.label is None else each for each in own
        ]
    if not any(each.label for own in found.values() for each in own):
        raise ListError(entry, f"{entry} does not say which column is the class. Head that column `label`")
    return found


def _most_precise(lists: Lists) -> Lists:
    """Keep one list for each split. The others must name the same images, or those images' classes."""
    splits: dict[str, tuple[Entry, list[Listed]]] = {}
    for entry, found in lists.items():
        for split in dict.fromkeys(each.split for each in found):
            own = [each for each in found if each.split == split]
            other, theirs = splits.setdefault(split, (entry, own))
            if {each.label for each in own} != {each.label for each in theirs}:
                raise ListError(entry, f"{other} and {entry} give different classes for {split}")
            if own[0].whole == theirs[0].whole and set(own) != set(theirs):
                raise ListError(entry, f"{other} and {entry} give different images for {split}")
            if theirs[0].whole and not own[0].whole:
                splits[split] = entry, own
    precise: dict[Entry, list[Listed]] = defaultdict(list)
    for entry, own in splits.values():
        precise[entry] += own
    return precise


def _check_keeps_folders(entry: Entry, chosen: Sequence[Listed], images: Sequence[Entry]) -> None:
    """Refuse a table that would thin out, merge or relabel class folders, as a model's output might."""
    agreeing = sum(each.label == folder_of(each.image) for each in chosen)
    pairs = {(folder_of(each.image), each.label) for each in chosen}
    one_label_each = len(dict(pairs)) == len(pairs)
    if agreeing < len(images) and (agreeing or one_label_each):
        raise ListError(
            entry,
            f"{entry} leaves out or relabels {len(images) - agreeing:,} images of the class folders. "
            f"To use it, call it labels.{entry.parts[-1].rpartition('.')[2]}",
        )


def _check_names_all(entry: Entry, own: Sequence[Listed], used: Collection[Entry]) -> None:
    """Refuse a list of some images without classes or a split: it may choose them, or leave them out."""
    named = {each.image for each in own}
    if count := sum(image not in named for image in used):
        raise ListError(
            entry,
            f"{entry} names all but {count:,} of the images, and gives them neither a class nor a split",
        )

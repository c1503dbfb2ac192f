"""Which class and split each image of a folder or archive belongs to."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from seqml.data.dataset import SPLITS
from seqml.data.files import IMAGE_ENDINGS, TABLE_ENDINGS, Entry
from seqml.data.listed import Listed, listed
from seqml.data.lists import looks_like_split, part_of
from seqml.data.options import advice, parse
from seqml.data.source import Reading, Sample
from seqml.data.splitting import SHARES, split_named
from seqml.data.tables import read_tables
from seqml.errors import InputError

_EXPECTED = "Expected class/image, or train/class/image with val and test beside it."


def images_in(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.opener and entry.parts[-1].lower().endswith(IMAGE_ENDINGS)]


def check_no_empty_class(entries: Sequence[Entry], images: Sequence[Entry]) -> None:
    """Refuses a folder without images that lies among the class folders."""
    classes = {(image.container, image.parts[:-1]) for image in images}
    parents = {(container, parts[:-1]) for container, parts in classes}
    for entry in entries:
        folder = entry.parts[:-1] if entry.opener else entry.parts
        if folder and (entry.container, folder[:-1]) in parents and (entry.container, folder) not in classes:
            raise InputError(
                f"The class folder {entry.container}/{'/'.join(folder)} holds no images. Fill or remove it."
            )


def has_split_folders(images: Iterable[Entry]) -> bool:
    return any(len(image.parts) > 2 and split_named(image.parts[-3]) for image in images)


def read_folders(name: str, entries: Sequence[Entry], where: object) -> Reading:
    """Lists, split/class/image, class/image or tables, inside any number of wrapping folders."""
    images = images_in(entries)
    tables = [entry for entry in entries if entry.opener and entry.parts[-1].lower().endswith(TABLE_ENDINGS)]
    if tables and len({image.parts[:-1] for image in images}) < 2:  # A picture may stand beside them.
        return Reading(read_tables(name, tables))
    if not images:
        raise InputError(f"{where} holds no images. {_EXPECTED}")
    if reading := read_lists(name, entries):
        return reading
    divided = has_split_folders(images)
    _check_shape(images, 3 if divided else 2)
    check_no_empty_class(entries, images)
    folders = _split_folders(images) if divided else {}
    by = f"its folders {', '.join(folders)}" if divided else ""
    return Reading(
        [Sample(folders[i.parts[-3]] if divided else "", i.parts[-2], i.read, str(i), by) for i in images]
    )


def lists_among(entries: Sequence[Entry], known: Sequence[str] = ()) -> list[Entry]:
    """The files that match a `known` pattern are no split of classes."""
    holding = {image.parts[:-1] for image in images_in(entries)}
    found = [
        entry
        for entry in entries
        if entry.opener and not any(fnmatchcase(entry.parts[-1], pattern) for pattern in known)
        if (len(holding) == 1 or entry.parts[:-1] not in holding or not entry.parts[:-1])
        and looks_like_split(entry)
    ]
    # Beside lists for train and test, one such as trainval.txt has no say.
    own = [entry for entry in found if part_of(entry)]
    return own if {"train", "test"} <= set(map(part_of, own)) else found


def read_lists(name: str, entries: Sequence[Entry], known: Sequence[str] = ()) -> Reading | None:
    """None if it has no lists, or need not heed them."""
    images, options, found = images_in(entries), parse(name)[1], lists_among(entries, known)
    holding = {image.parts[:-1] for image in images}
    if not found:
        return None
    in_folders = has_split_folders(images) and all(
        len(i.parts) > 2 and split_named(i.parts[-3]) for i in images
    )
    try:
        chosen = listed(found, images, options.label)
    except InputError as error:
        if len(holding) > 1 and (in_folders or options.split):
            return None
        way = f" To ignore the lists and divide its classes anew: {advice(name, f'split: {list(SHARES)}')}."
        fault = f"The data set {name} seems to have a split, which seqml cannot use. {error}."
        raise InputError(fault + way * (len(holding) > 1)) from None
    names = ", ".join("/".join(entry.parts[-2:]) for entry in found)
    if in_folders and not _overlap(images):
        if other := next((each for each in chosen if split_named(each.image.parts[-3]) != each.split), None):
            raise InputError(
                f"The lists {names} have {other.image} in {other.split}. Remove them, or move it."
            )
        return None
    by, notes = f"the lists {names}", _unlisted(images, chosen)
    return Reading(
        [Sample(split, label, image.read, str(image), by) for image, split, label in chosen], notes
    )


def samples(labelled: Iterable[tuple[Entry, str]], splits: Mapping[str, str], by: str) -> Reading:
    return Reading([Sample(splits[label], label, image.read, str(image), by) for image, label in labelled])


def _overlap(images: Iterable[Entry]) -> bool:
    """Whether the split folders divide each class's images, as for classification."""
    pairs = {image.parts[-3:-1] for image in images}
    return len({label for _, label in pairs}) < len(pairs)


def _unlisted(images: Sequence[Entry], chosen: Sequence[Listed]) -> tuple[str, ...]:
    used = {each.image for each in chosen}
    left = [image for image in images if image not in used]
    return (
        (f"images in no list are left out: {len(left):,}, such as {'/'.join(left[0].parts)}",) if left else ()
    )


def _check_shape(images: Sequence[Entry], depth: int) -> None:
    """Every image must lie `depth` levels below one and the same folder."""
    tops = [image.parts[:-depth] if len(image.parts) >= depth else None for image in images]
    usual = Counter(tops).most_common(1)[0][0]
    for image, top in zip(images, tops, strict=True):
        if top is None:
            raise InputError(f"The image {image} is in no class{' of a split' * (depth == 3)}. {_EXPECTED}")
        if top != usual and usual is not None:
            other = images[tops.index(usual)]
            raise InputError(f"The images {image} and {other} do not fit one layout. {_EXPECTED}")


def _split_folders(images: Sequence[Entry]) -> dict[str, str]:
    """The split that each of them holds."""
    folders: dict[str, str] = {}
    for image in images:
        folder = image.parts[-3]
        split = split_named(folder, further=True)
        if split is None:
            raise InputError(f"The image {image} is under {folder}, which is not train, val or test.")
        if folders.setdefault(split, folder) != folder:
            raise InputError(f"{image.container} has two {split} folders: {folders[split]} and {folder}.")
    return {folders[split]: split for split in SPLITS if split in folders}

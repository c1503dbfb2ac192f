"""Which class and split each image of a folder or archive belongs to."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from seqml.config.data_options import parse
from seqml.data.dataset import SPLITS
from seqml.data.source import Reading, Sample
from seqml.data.sources.files import IMAGE_ENDINGS, TABLE_ENDINGS, TEXT_ENDINGS, Entry
from seqml.data.sources.list_files import FEWEST_NAMES, holds_labels, lists_among
from seqml.data.sources.list_rows import Listed, folder_of, split_above
from seqml.data.sources.listed import file_names, ignoring, listed
from seqml.data.sources.tables import read_tables
from seqml.data.splitting import split_named
from seqml.errors import InputError

_EXPECTED = "Expected class/image, train/class/image with val and test beside it, or a table of labels."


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


def read_folders(name: str, entries: Sequence[Entry], where: object, known: Sequence[str] = ()) -> Reading:
    """Lists, split/class/image, class/image or tables, inside any number of wrapping folders."""
    images = images_in(entries)
    tables = [entry for entry in entries if entry.opener and entry.parts[-1].lower().endswith(TABLE_ENDINGS)]
    labels_images = len(images) >= FEWEST_NAMES and any(map(holds_labels, tables))
    # A picture may stand beside them.
    if tables and not labels_images and len({image.parts[:-1] for image in images}) < 2:
        if lists := lists_among([entry for entry in entries if entry not in tables], images, known, False):
            raise InputError(
                f"The data set {name} is read from {file_names(tables)}, to which seqml cannot apply "
                f"{file_names(lists)}. Give the split as a column `split`, or do without those lists: "
                f"{ignoring(name, lists, tables)}."
            )
        return Reading(read_tables(name, tables))
    texts = [entry for entry in entries if entry.opener and entry.parts[-1].lower().endswith(TEXT_ENDINGS)]
    if texts and len(images) < FEWEST_NAMES:
        return Reading(read_tables(name, texts))
    if not images:
        raise InputError(f"{where} holds no images. {_EXPECTED}")
    if reading := read_lists(name, entries, known):
        return reading
    divided = has_split_folders(images)
    unlabelled = _unlabelled(images) if divided else {}
    images = [image for image in images if image not in unlabelled]
    _check_shape(images, 3 if divided else 2)
    check_no_empty_class(entries, images)
    folders = _split_folders(images) if divided else {}
    by = f"its folders {', '.join(folders)}" if divided else ""
    return Reading(
        [Sample(folders[i.parts[-3]] if divided else "", i.parts[-2], i.read, str(i), by) for i in images]
        + [Sample(split, "", image.read, str(image), by) for image, split in unlabelled.items()]
    )


def read_lists(name: str, entries: Sequence[Entry], known: Sequence[str] = ()) -> Reading | None:
    """Read a data set by its lists. None if it has none, or they say just what its split folders do.

    The files that match a `known` pattern are the makers', and give no split or classes.
    """
    images = images_in(entries)
    depth = _split_depth(images)
    divided = depth is not None and len({image.parts[depth] for image in images}) > 1
    found = lists_among(entries, images, known, divided)
    if not (chosen := listed(name, found, images)):
        if label := parse(name)[1].label:
            raise InputError(f"The data set {name} has no table with a column {label} beside its images.")
        return None
    by = f"the lists {file_names(found)}"
    in_folders = all(each.label == folder_of(each.image) for each in chosen)
    labelled_by = "" if in_folders or chosen[0].split else file_names(found)
    if not chosen[0].split:
        chosen, by = _split_by_folders(chosen)
    if divided and has_split_folders(images) and all(map(split_above, images)):
        moved = next((each for each in chosen if each.split != split_above(each.image)), None)
        if moved and not _overlap(images):
            raise InputError(
                f"The lists {file_names(found)} have {moved.image} in {moved.split}. Remove them, or move it."
            )
        if in_folders and not moved:
            chosen += _unlisted_splits(images, chosen)
            if len(chosen) == len(images):
                return None
    own = [Sample(each.split, each.label or "", each.image.read, str(each.image), by) for each in chosen]
    return Reading(own, _unlisted(images, chosen), labelled_by=labelled_by)


def samples(labelled: Iterable[tuple[Entry, str]], splits: Mapping[str, str], by: str) -> Reading:
    return Reading([Sample(splits[label], label, image.read, str(image), by) for image, label in labelled])


def _unlabelled(images: Sequence[Entry]) -> dict[Entry, str]:
    """Find the images, with their split, that lie directly in a split's folder without class folders."""
    labelled = set(map(split_above, images))
    splits = {image: split_named(folder_of(image)) for image in images if not split_above(image)}
    return {image: split for image, split in splits.items() if split and split not in labelled}


def _split_depth(images: Sequence[Entry]) -> int | None:
    """The innermost place in the images' paths where every folder is named for a split."""
    for depth in reversed(range(min((len(image.parts) for image in images), default=0) - 1)):
        folders = {image.parts[depth] for image in images}
        if all(split_named(folder, further=True) for folder in folders) and any(map(split_named, folders)):
            return depth
    return None


def _split_by_folders(chosen: list[Listed]) -> tuple[list[Listed], str]:
    """A table's images with the split of their folders, if any, and what gave it."""
    images = [each.image for each in chosen]
    if (depth := _split_depth(images)) is None:
        if not has_split_folders(images):
            return chosen, ""
        _check_shape(images, 3)
        depth = -3
    folders = _split_folders(images, depth)
    own = [each._replace(split=folders[each.image.parts[depth]]) for each in chosen]
    return own, f"its folders {', '.join(folders)}"


def _unlisted_splits(images: Sequence[Entry], chosen: Sequence[Listed]) -> list[Listed]:
    """The images of the split folders that no list speaks of."""
    splits = {each.split for each in chosen}
    whole = (Listed(image, split_above(image) or "", folder_of(image)) for image in images)
    return [each for each in whole if each.split not in splits]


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


def _split_folders(images: Sequence[Entry], depth: int = -3) -> dict[str, str]:
    """The split that each folder at this place in the images' paths holds."""
    folders: dict[str, str] = {}
    for image in images:
        folder = image.parts[depth]
        split = split_named(folder, further=True)
        if split is None:
            raise InputError(f"The image {image} is under {folder}, which is not train, val or test.")
        if folders.setdefault(split, folder) != folder:
            raise InputError(f"{image.container} has two {split} folders: {folders[split]} and {folder}.")
    return {folders[split]: split for split in SPLITS if split in folders}

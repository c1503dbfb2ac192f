"""The images that one list names, with the labels that it gives them."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from seqml.config.data_options import advice
from seqml.data.sources.files import IMAGE_ENDINGS, Entry
from seqml.data.sources.image_index import ImageIndex
from seqml.data.sources.lists import MISSING, Row, heads_files
from seqml.data.splitting import split_named
from seqml.errors import InputError

MOST_NAMED, MOST_ADVISED = 10, 3


class Listed(NamedTuple):
    """An image in a list. `label` is None if the list gives no classes, and empty if this one lacks it."""

    image: Entry
    split: str
    label: str | None
    whole: bool = False
    """Whether the list names its whole class, and not the image."""


class _File(NamedTuple):
    """A row that names an image in the cell at `place`."""

    image: Entry
    row: Row
    place: int


def resolve(
    name: str, entry: Entry, rows: Sequence[Row], images: ImageIndex, classes: Mapping[str, Sequence[Entry]]
) -> list[Listed]:
    """Find the images that rows name. `name` is the data set's, and `classes` are a table's, if any."""
    found: list[Listed] = []
    files: list[_File] = []
    absent: list[Row] = []
    for row in rows:
        if file := _file(row, images, entry):
            files.append(file)
        elif row.split and (members := _class(row, images, classes)):
            found += members
        else:
            absent.append(row)
    if not (files or rows[0].split or any(map(_has_file_name, rows))):
        raise InputError(f"{entry} is named for none of train, val and test, and has no column `split`")
    labels = _labels(name, entry, files, images)
    # A list of all files, say, has no say in anything, and may name other files too.
    if absent and (rows[0].split or labels is not None or not files):
        raise InputError(f"{entry} lists what is no image or class folder here: {_described(absent, entry)}")
    return found + [
        Listed(file.image, file.row.split, None if labels is None else labels[n])
        for n, file in enumerate(files)
    ]


def one_to_one(pairs: Iterable[tuple[Hashable, Hashable]]) -> bool:
    distinct = set(pairs)
    return len(distinct) == len({one for one, _ in distinct}) == len({other for _, other in distinct})


def folder_of(image: Entry) -> str:
    """The name of its folder, or empty if it lies in none."""
    return image.parts[-2] if len(image.parts) > 1 else ""


def split_above(image: Entry) -> str | None:
    """The split that the folder above its own is named for."""
    return split_named(image.parts[-3], further=True) if len(image.parts) > 2 else None


def _labels(name: str, entry: Entry, files: Sequence[_File], images: ImageIndex) -> list[str] | None:
    """The label of each file, or None if the list has no column of classes."""
    if files and files[0].row.label is not None:
        return [_label(file.row.label or "") for file in files]
    columns: dict[str | int, list[str]] = defaultdict(lambda: [""] * len(files))
    for n, (_, row, place) in enumerate(files):
        for column, cell in zip(row.columns, row.cells, strict=True):
            if column != row.columns[place]:
                columns[column][n] = cell
    if not columns:
        return None
    folders = [folder_of(file.image) for file in files]
    in_classes = images.in_folders and not all(split_named(folder) for folder in folders)
    likely = [column for column, cells in columns.items() if _may_be_classes(cells, folders)]
    of_labels = files[0].row.split or "label" in entry.parts[-1].lower()
    if len(columns) == 1 and (of_labels or (likely and not in_classes)):
        return [_label(cell) for cell in columns.popitem()[1]]
    others = [column for column in likely if not (in_classes and _repeats(columns[column], folders))]
    if not others:
        return None
    if _one_hot(columns.values()):
        raise InputError(
            f"{entry} is one-hot, with a column for each class. Put the classes in one column `label`"
        )
    named = [column for column in dict.fromkeys([*others, *likely]) if isinstance(column, str)]
    way = " or ".join(advice(name, label=column) for column in named[:MOST_ADVISED])
    raise InputError(
        f"{files[0].row.where} does not say which column is the class. "
        + (f"Name it, as in {way}" if way else "Save it as CSV, and head that column `label`")
    )


def _label(cell: str) -> str:
    return "" if cell in MISSING else cell


def _one_hot(columns: Iterable[Sequence[str]]) -> bool:
    """Whether, of several columns of zeros and ones, exactly one is set in each row."""
    binary = [cells for cells in columns if set(cells) <= {"0", "1", "0.0", "1.0"}]
    return len(binary) > 1 and all(sum(map(float, row)) == 1 for row in zip(*binary, strict=True))


def _may_be_classes(cells: Sequence[str], folders: Sequence[str]) -> bool:
    """Whether its values tell images apart and recur, which those of an index or a checksum do not."""
    distinct = len(set(cells))
    return 2 * distinct <= len(cells) and (distinct > 1 or len(set(folders)) == 1)


def _repeats(cells: Sequence[str], folders: Sequence[str]) -> bool:
    """Whether a column says what the folders say."""
    return cells == folders or (len(set(folders)) > 1 and one_to_one(zip(cells, folders, strict=True)))


def _file(row: Row, images: ImageIndex, entry: Entry) -> _File | None:
    """The image that a row names. A line of text may be a path and a label, in either order."""
    readings = [row]
    for pattern in (r"(.+?\.\w{3,4})[\s,;]+(\S.*)", r"(\S+)\s+\*?(.+\.\w{3,4})"):
        if len(row.cells) == 1 and (parts := re.fullmatch(pattern, row.cells[0])):
            readings.append(replace(row, cells=parts.groups(), columns=(0, 1)))
    for reading in readings:
        cells = reading.cells
        # A name without an ending could be a class's or an index, so it comes last.
        for place in sorted(range(len(cells)), key=lambda n: "." not in cells[n]):
            cell = cells[place]
            label = row.label or (cells[1 - place] if len(cells) == 2 else None)
            unheaded = label is None and not heads_files(reading.columns[place])
            if "." not in cell and (unheaded or label == cell or images.folder(cell, row.where)):
                continue
            if image := images.file(cell, entry, [label, row.split], row.where):
                return _File(image, reading, place)
    return None


def _class(row: Row, images: ImageIndex, classes: Mapping[str, Sequence[Entry]]) -> list[Listed]:
    """The images of the class or folder that a row names."""
    if _has_file_name(row) or (len(row.cells) != 1 and row.label is None):
        return []
    cell = row.cells[0] if len(row.cells) == 1 else row.label or ""
    if cell in classes:
        return [Listed(image, row.split, cell, whole=True) for image in classes[cell]]
    if not (folder := images.folder(cell, row.where)):
        return []
    label = folder[0] if row.label is None or row.label in row.cells else row.label
    return [Listed(image, row.split, None if classes else label, whole=True) for image in folder[1]]


def _has_file_name(row: Row) -> bool:
    return any(cell.lower().endswith(IMAGE_ENDINGS) for cell in row.cells)


def _described(rows: Sequence[Row], entry: Entry) -> str:
    lines = [
        f"{' '.join(row.cells)!r:.80}{row.where.removeprefix(str(entry)).replace(', ', ' in ')}"
        for row in rows[:MOST_NAMED]
    ]
    if len(rows) > MOST_NAMED:
        lines.append(f"and {len(rows) - MOST_NAMED:,} more")
    return ", ".join(lines)

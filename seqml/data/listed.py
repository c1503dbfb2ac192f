"""The images that a split's lists name."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from seqml.data.files import IMAGE_ENDINGS, Entry
from seqml.data.lists import Row, read_rows
from seqml.data.splitting import split_named
from seqml.errors import InputError

MOST_NAMED = 10


class Listed(NamedTuple):
    image: Entry
    split: str
    label: str


def listed(lists: Sequence[Entry], images: Sequence[Entry], label: str | None) -> list[Listed]:
    """Several lists of one split must name the same classes. Then the most precise one counts."""
    index, splits = Images(images), dict[str, tuple[Entry, list[Listed]]]()
    for entry in lists:
        found = _resolve(read_rows(entry, label), index, entry)
        for split in dict.fromkeys(each.split for each in found):
            own = [each for each in found if each.split == split]
            other, theirs = splits.setdefault(split, (entry, own))
            if {each.label for each in own} != {each.label for each in theirs}:
                raise InputError(f"{other} and {entry} give different classes for {split}. Remove one")
            splits[split] = (entry, own) if len(own) < len(theirs) else (other, theirs)
    del index
    seen: dict[Entry, Listed] = {}
    for each in (each for _, own in splits.values() for each in own):
        if (first := seen.setdefault(each.image, each)) != each:
            raise InputError(
                f"{each.image} is listed as {first.label} in {first.split}, "
                f"and as {each.label} in {each.split}"
            )
    return [seen[image] for image in images if image in seen]


def _resolve(rows: Sequence[Row], images: "Images", entry: Entry) -> list[Listed]:
    found: list[Listed] = []
    files: list[tuple[Entry, Row, str | None]] = []
    absent = []
    for row in rows:
        if file := next(_files(row, images), None):
            files.append(file)
        elif folder := next(
            filter(None, (images.folder(cell, row.where) for cell in _class_cells(row))), None
        ):
            name = folder[0] if row.label is None or row.label in row.cells else row.label
            found += [Listed(image, row.split, name) for image in folder[1]]
        else:
            absent.append(
                f"{' '.join(row.cells)!r:.80}{row.where.removeprefix(str(entry)).replace(', ', ' in ')}"
            )
    if absent:
        more = f", and {len(absent) - MOST_NAMED:,} more" * (len(absent) > MOST_NAMED)
        raise InputError(
            f"{entry} lists what is no image or class folder here: {', '.join(absent[:MOST_NAMED])}{more}"
        )
    # Labels are often numbers that start again in each list. Where they only repeat the folders, those count.
    pairs = {(label, image.parts[-2:-1]) for image, _, label in files}
    labels, folders = ({pair[side] for pair in pairs} for side in (0, 1))
    in_classes = images.in_folders and all(own and not split_named(own[0]) for own in folders)
    by_folder = in_classes and (labels == {None} or len(pairs) == len(labels) == len(folders))
    if None in labels and not by_folder:
        row = next(row for _, row, label in files if label is None)
        raise InputError(f"{row.where} does not say which column is the class. Head that column `label`")
    return found + [
        Listed(image, row.split, image.parts[-2] if by_folder else str(label)) for image, row, label in files
    ]


def _files(row: Row, images: "Images") -> Iterator[tuple[Entry, Row, str | None]]:
    """The image that a row names, with its label. A line of text may be a path, a space and the label."""
    readings = [row.cells]
    if len(row.cells) == 1 and (parts := re.fullmatch(r"(.+?\.\w{3,4})[\s,;]+(\S.*)", row.cells[0])):
        readings.append(parts.groups())
    for cells in readings:
        # A name without an ending could be a class's or an index, so it comes last, and never alone.
        for cell in sorted(cells, key=lambda cell: "." not in cell):
            rest = [other for other in cells if other != cell]
            label = row.label or (rest[0] if len(rest) == 1 else None)
            plain = "." not in cell and (label in (None, cell) or images.folder(cell, row.where))
            if not plain and (image := images.file(cell, [label, row.split], row.where)):
                yield image, row, label


def _class_cells(row: Row) -> list[str]:
    """A row with a file's name is about that file, also if it is missing."""
    about_a_file = any(cell.lower().endswith(IMAGE_ENDINGS) for cell in row.cells)
    return (
        []
        if about_a_file or (len(row.cells) > 1 and row.label is None)
        else [row.cells[0] if len(row.cells) == 1 else row.label or ""]
    )


class Images:
    """Finds what a list names among a data set's own images. No path in a list is ever opened."""

    def __init__(self, images: Sequence[Entry]) -> None:
        self._files: dict[str, list[Entry]] = defaultdict(list)
        """By their names without the ending."""
        self._folders: dict[str, dict[tuple[str, ...], list[Entry]]] = defaultdict(dict)
        for image in images:
            self._files[image.parts[-1].rpartition(".")[0]].append(image)
            if folder := image.parts[:-1]:
                self._folders[folder[-1]].setdefault(folder, []).append(image)
                if len(folder) > 1 and folder[-1] == "images":  # as in Tiny ImageNet
                    self._folders[folder[-2]].setdefault(folder[:-1], []).append(image)
        self.in_folders = len(self._folders) > 1

    def folder(self, cell: str, where: str) -> tuple[str, list[Entry]] | None:
        """The class folder's name, with as much of its path as tells it from others, and its images."""
        parts = _parts(cell)
        candidates = self._folders.get(parts[-1], {}) if parts else {}
        if (found := _closest(parts, list(candidates), cell, where)) is None:
            return None
        return "/".join(found[-2:]) if len(candidates) > 1 else found[-1], candidates[found]

    def file(self, cell: str, hints: Sequence[str | None], where: str) -> Entry | None:
        """Among files of one name, it is the one with that path, or else in a folder that a hint names."""
        parts = _parts(cell)
        name = parts[-1] if parts else ""
        candidates = [each for each in self._files.get(name.rpartition(".")[0], []) if each.parts[-1] == name]
        candidates += self._files.get(name, [])
        if len(parts) == 1:
            for hint in hints:
                candidates = [each for each in candidates if hint in each.parts[:-1]] or candidates
        by_folder = {each.parts[:-1]: each for each in candidates}
        found = _closest(parts[:-1], list(by_folder), cell, where, least=len(parts) > 1 and self.in_folders)
        return None if found is None else by_folder[found]


def _parts(path: str) -> tuple[str, ...]:
    return tuple(part for part in re.split(r"[/\\]", path) if part not in ("", "."))


def _closest(
    wanted: tuple[str, ...], paths: list[tuple[str, ...]], cell: str, where: str, least: int = 0
) -> tuple[str, ...] | None:
    """The path whose end agrees longest, since a list may come from another machine."""

    def agreement(path: tuple[str, ...]) -> int:
        return len(
            list(takewhile(lambda pair: pair[0] == pair[1], zip(wanted[::-1], path[::-1], strict=False)))
        )

    lengths = list(map(agreement, paths))
    longest = max([*lengths, least])
    best = [path for path, length in zip(paths, lengths, strict=True) if length == longest]
    if len(best) > 1:
        raise InputError(f"{where}: {cell} could be in {'/'.join(best[0])} or in {'/'.join(best[1])}")
    return best[0] if best else None

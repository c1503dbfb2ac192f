"""The rows of a list of classes, or of files and their labels, as CSV, text, JSON or Parquet."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from seqml.data.sources.files import IMAGE_ENDINGS, Entry
from seqml.data.sources.table_lines import (
    DELIMITED,
    RECORDS,
    Line,
    ending,
    of_records,
    parsing,
    read_lines,
    read_text,
)
from seqml.data.splitting import split_named
from seqml.errors import InputError

READABLE = (".csv", ".tsv", ".txt", ".lst", ".json", ".jsonl", ".ndjson")
LABELS = (
    *("label", "labels", "class", "class_name", "classname", "category"),
    *("class_id", "wnid", "target", "classid"),
)
MISSING = ("-1", "-1.0", "NA", "NaN", "nan", "null", "NULL")
SPLIT_COLUMNS = ("split", "set", "subset", "partition", "phase")
_FILLERS = r"class(es)?|names?|lists?|splits?|labels?|set|images?|files?|categories"

Lines = Sequence[tuple[int, Sequence[str]]]
"""Each line's number and cells."""


@dataclass(frozen=True, slots=True)
class Row:
    """The cells of one line that are not empty, and their `columns`: headings, or else places.

    `split` is empty if the list gives none. `label` is the cell that a header names as the class.
    """

    split: str
    cells: tuple[str, ...]
    columns: tuple[str | int, ...]
    label: str | None
    where: str


def read_rows(entry: Entry, label: str | None) -> list[Row]:
    """Read a list. `label` is the column of classes, if the user has named one."""
    with parsing(entry):
        rows = list(_rows(entry, label))
    if not rows:
        raise InputError(f"{entry} lists nothing")
    return rows


def part_of(entry: Entry) -> str | None:
    """The split in a list's name, as in train.csv, trainclasses.txt, novel.json or cub_val_list.txt."""
    stem = PurePosixPath(entry.parts[-1].lower()).stem
    if whole := split_named(re.sub(rf"{_FILLERS}|[^a-z]", "", stem), further=True):
        return whole
    named = {part for word in re.split(r"[^a-z]+", stem) if (part := split_named(word))}
    return named.pop() if len(named) == 1 else None


def named_for_split(entry: Entry) -> bool:
    stem = PurePosixPath(entry.parts[-1].lower()).stem
    words = re.sub(_FILLERS, " ", stem), *re.split(r"[^a-z]+", stem)
    named = any(split_named(word) or word in ("split", "splits") for word in words)
    within = any(folder.lower() in ("split", "splits") for folder in entry.parts[:-1])
    return named or within or bool(part_of(entry))


def heading(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip(" \t\"'\ufeff\xa0").lower())


def heads_files(column: str | int) -> bool:
    return bool(re.fullmatch(r"(file|image|img|path)_?(name|path|id)?s?|id", heading(str(column))))


def _rows(entry: Entry, label: str | None) -> Iterator[Row]:
    suffix, part = ending(entry), part_of(entry) or ""
    if suffix in RECORDS:
        return _table(_as_text(read_lines(entry)), True, part, label, entry)
    if suffix not in READABLE:
        raise InputError(f"{entry} is no CSV, text or JSON file. Save it as CSV")
    if suffix == ".json":
        return _json(json.loads(read_text(entry)), part, label, entry)
    # A .txt has one cell a line: a name may hold anything.
    plain = suffix not in DELIMITED
    read = enumerate(([line] for line in read_text(entry).splitlines()), 1) if plain else read_lines(entry)
    lines = [(n, cells) for n, cells in _as_text(read) if any(cells) and not re.match("#( |$)", cells[0])]
    return _table(lines, _has_header(lines, label), part, label, entry)


def _as_text(lines: Iterable[Line]) -> Lines:
    return [(n, ["" if cell is None else str(cell).strip() for cell in cells]) for n, cells in lines]


def _has_header(lines: Lines, label: str | None) -> bool:
    """Whether the first line has a usual heading, or is the only one of the first two without an image."""
    if not lines:
        return False
    usual = (*LABELS, *SPLIT_COLUMNS, heading(label or "label"))
    first, *second = (any(cell.lower().endswith(IMAGE_ENDINGS) for cell in cells) for _, cells in lines[:2])
    return not first and (any(second) or any(heading(x) in usual or heads_files(x) for x in lines[0][1]))


def _table(lines: Lines, headed: bool, part: str, label: str | None, entry: Entry) -> Iterator[Row]:
    header, body = (lines[0][1], lines[1:]) if headed else ((), lines)
    words = [heading(cell) for cell in header]
    classes = next(
        (words.index(word) for word in ([heading(label)] if label else LABELS) if word in words), None
    )
    splits = _split_column(words, body)
    if label and classes is None and lines and len(lines[0][1]) > 1:
        raise InputError(f"{entry} has no column {label}")
    for number, cells in body:
        where = f"{entry}, line {number}"
        if len(cells) <= max(classes or 0, splits or 0):
            raise InputError(f"{where} has too few columns")
        split = part if splits is None else split_named(cells[splits], further=True)
        if split is None:
            raise InputError(f"{where}: {cells[splits or 0]!r:.40} is not train, val or test")
        # A column without a heading is a spreadsheet's or pandas's count of the rows.
        kept = [n for n, cell in enumerate(cells) if cell and n != splits and words[n : n + 1] != [""]]
        columns = tuple(header[n] if n < len(header) else n for n in kept)
        own = None if classes is None else cells[classes]
        yield Row(split, tuple(cells[n] for n in kept), columns, own, where)


def _split_column(headings: Sequence[str], body: Lines) -> int | None:
    """Find the column of splits. One headed `phase`, say, must also have a cell that names a split."""
    for word in SPLIT_COLUMNS:
        if word in headings:
            n = headings.index(word)
            if word == "split" or any(
                split_named(x, further=True) for _, row in body for x in row[n : n + 1]
            ):
                return n
    return None


def _records(records: Sequence[Any], label: str | None, entry: Entry, part: str) -> Iterator[Row]:
    return _table(_as_text(of_records(dict(enumerate(records, 1)))), True, part, label, entry)


def _json(content: Any, part: str, label: str | None, entry: Entry) -> Iterator[Row]:
    match content:
        case dict() if not part and content and all(split_named(key, further=True) for key in content):
            for key, inner in content.items():
                yield from _json(inner, split_named(key, further=True) or "", label, entry)
        case {"class_names": list(names), "class_roots": list(roots)}:  # EasyFSL
            yield from _labelled(roots, names, part, entry)
        case {"image_names": list(files), "image_labels": list(labels)}:  # CloserLookFewShot
            yield from _labelled(files, labels, part, entry)
        case dict() if all(key.lower().endswith(IMAGE_ENDINGS) for key in content):
            records = [
                {"file": file, **(value if isinstance(value, dict) else {"value": value})}
                for file, value in content.items()
            ]
            yield from _records(records, label, entry, part)
        case list() if all(isinstance(name, str | int) for name in content):
            yield from (Row(part, (str(name),), (0,), None, str(entry)) for name in content)
        case list() if all(isinstance(record, dict) for record in content):
            yield from _records(content, label, entry, part)
        case _:
            raise InputError(
                f"{entry} holds neither a list of classes or of records, nor `class_names` with `class_roots`"
            )


def _labelled(paths: list[Any], labels: list[Any], part: str, entry: Entry) -> Iterator[Row]:
    if len(paths) != len(labels):
        raise ValueError(f"its two lists have {len(paths)} and {len(labels)} items")
    for path, label in zip(paths, labels, strict=True):
        yield Row(part, (str(path),), (0,), str(label), str(entry))

"""Lists that give a split: of classes, or of files and their labels, as CSV, text or JSON."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from seqml.data.files import Entry
from seqml.data.splitting import split_named
from seqml.errors import InputError

READABLE = (".csv", ".tsv", ".txt", ".lst", ".json")
UNREADABLE = (
    ".yaml",
    ".yml",
    ".jsonl",
    ".pkl",
    ".pickle",
    ".npy",
    ".mat",
    ".xls",
    ".xlsx",
    ".ods",
    ".rtf",
    "",
)
LABELS = ("label", "labels", "class", "class_name", "classname", "category", "class_id", "wnid", "target")
SPLIT_COLUMNS = ("split", "set", "subset", "partition", "phase")
_FILLERS = r"class(es)?|names?|lists?|splits?|labels?|set|images?|files?|categories"


@dataclass(frozen=True, slots=True)
class Row:
    """The cells of one line. `label` is the one that a header names as the class."""

    split: str
    cells: tuple[str, ...]
    label: str | None
    where: str


def looks_like_split(entry: Entry) -> bool:
    path = PurePosixPath(entry.parts[-1].lower())
    words = re.sub(_FILLERS, " ", path.stem), *re.split(r"[^a-z]+", path.stem)
    named = any(split_named(word) or word in ("split", "splits") for word in words) or part_of(entry)
    within = any(folder.lower() in ("split", "splits") for folder in entry.parts[:-1])
    return path.suffix in (*READABLE, *UNREADABLE) and bool(named or within or _has_split_column(entry))


def read_rows(entry: Entry, label: str | None) -> list[Row]:
    """`label` is the column that the user has named."""
    suffix, part = PurePosixPath(entry.parts[-1].lower()).suffix, part_of(entry)
    if suffix not in READABLE:
        raise InputError(f"{entry} is no CSV, text or JSON file")
    try:
        text = unicodedata.normalize("NFC", entry.read().decode("utf-8-sig"))
        rows = list(
            _json(json.loads(text), part, entry) if suffix == ".json" else _table(text, part, label, entry)
        )
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{entry} is not text in UTF-8. Save it so") from None
    except (ValueError, csv.Error, RecursionError) as error:
        raise InputError(f"{entry} cannot be read: {error}") from None
    if not rows:
        raise InputError(f"{entry} lists nothing")
    return rows


def part_of(entry: Entry) -> str | None:
    """The one that its name gives, as in train.csv, trainclasses.txt, novel.json or cub_val_list.txt."""
    stem = PurePosixPath(entry.parts[-1].lower()).stem
    if whole := split_named(re.sub(rf"{_FILLERS}|[^a-z]", "", stem), further=True):
        return whole
    named = {part for word in re.split(r"[^a-z]+", stem) if (part := split_named(word))}
    return named.pop() if len(named) == 1 else None


def _has_split_column(entry: Entry) -> bool:
    if not entry.parts[-1].lower().endswith((".csv", ".tsv")):
        return False
    with entry.open() as file:
        header, *lines = [
            re.split(r"[,;\t]", line) for line in file.read(4096).decode(errors="replace").splitlines()
        ] or [[]]
    columns = [n for n, cell in enumerate(header) if _word(cell) in SPLIT_COLUMNS]
    return any(split_named(_word(line[n]), further=True) for n in columns for line in lines if n < len(line))


def _word(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip(" \t\"'\ufeff\xa0").lower())


def _table(text: str, part: str | None, label: str | None, entry: Entry) -> Iterator[Row]:
    lines = _cells(text, entry)
    header = [_word(cell) for cell in lines[0][1]] if lines else []
    wanted = [_word(label)] if label else LABELS
    classes = next((header.index(word) for word in wanted if word in header), None)
    splits = next((header.index(word) for word in SPLIT_COLUMNS if word in header), None)
    if label and classes is None and len(header) > 1:
        raise InputError(f"{entry} has no column {label}")
    if part is None and splits is None:
        raise InputError(f"{entry} is named for none of train, val and test, and has no column `split`")
    named = (
        classes is not None
        or splits is not None
        or any(re.fullmatch(r"(file|image|img|path)_?(name|path|id)?s?", w) for w in header)
    )
    for number, cells in lines[named:]:
        where = f"{entry}, line {number}"
        if named and len(cells) <= max(classes or 0, splits or 0):
            raise InputError(f"{where} has too few columns")
        split = part if splits is None else split_named(cells[splits], further=True)
        if split is None:
            raise InputError(f"{where}: {cells[splits or 0]!r:.40} is not train, val or test")
        # A column without a heading is a spreadsheet's or pandas's count of the rows.
        own = [
            cell
            for n, cell in enumerate(cells)
            if cell and n != splits and not (named and header[n : n + 1] == [""])
        ]
        yield Row(split, tuple(own), None if classes is None else cells[classes], where)


def _cells(text: str, entry: Entry) -> list[tuple[int, list[str]]]:
    """Without blank lines and comments. A line of a text file is one cell, since a name may hold anything."""
    lines: Iterable[tuple[int, list[str]]]
    if entry.parts[-1].lower().endswith((".csv", ".tsv")):
        separator = max(",;\t", key=lambda mark: sum(mark in line for line in text.splitlines()[:20]))
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        lines = ((reader.line_num, cells) for cells in reader)
    else:
        lines = enumerate(([line] for line in text.splitlines()), 1)
    stripped = ((number, [cell.strip() for cell in cells]) for number, cells in lines)
    return [(n, cells) for n, cells in stripped if any(cells) and not re.match(r"#( |$)|sep=", cells[0])]


def _json(content: Any, part: str | None, entry: Entry) -> Iterator[Row]:
    match content:
        case dict() if part is None and content and all(split_named(key, further=True) for key in content):
            for key, inner in content.items():
                yield from _json(inner, split_named(key, further=True), entry)
        case {"class_names": list(names), "class_roots": list(roots)} if part:  # EasyFSL
            yield from (Row(part, (str(root),), str(name), str(entry)) for name, root in _pairs(names, roots))
        case {"image_names": list(files), "image_labels": list(labels)} if part:  # CloserLookFewShot
            yield from (Row(part, (str(file),), str(own), str(entry)) for file, own in _pairs(files, labels))
        case list() if part and all(isinstance(name, str | int) for name in content):
            yield from (Row(part, (str(name),), None, str(entry)) for name in content)
        case _:
            raise InputError(
                f"{entry} holds neither a list of classes nor `class_names` with `class_roots`, "
                "for train, val or test"
            )


def _pairs(one: list[Any], other: list[Any]) -> Iterator[tuple[Any, Any]]:
    if len(one) != len(other):
        raise ValueError(f"its two lists have {len(one)} and {len(other)} items")
    return zip(one, other, strict=True)

"""Data sets that are arrays or tables, of images, vectors or text.

An .npz and a Parquet file are read a few rows at a time, and no pickle in them is ever loaded.
"""

import math
import re
import unicodedata
import zipfile
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from seqml.config.data_options import advice, parse
from seqml.data.items import as_item
from seqml.data.source import Sample
from seqml.data.sources.files import MAX_FILE_BYTES, TEXT_ENDINGS, Entry
from seqml.data.sources.lists import LABELS, MISSING, SPLIT_COLUMNS, heading, heads_files, part_of
from seqml.data.sources.table_lines import class_names, ending, parsing, read_lines
from seqml.data.splitting import split_named
from seqml.errors import InputError

IMAGES = ("images", "image", "imgs", "img", "x", "data", "features", "arr_0")
TEXTS = ("text", "texts", "sentence", "sentences", "utterance", "question", "query")
VECTORS = ("features", "embedding", "embeddings", "vector", "vectors", "x")
CLASSES = (*LABELS, "intent", "targets", "y", "arr_1")
NAMES = ("class_names", "label_names", "classes")


def read_tables(name: str, entries: Sequence[Entry]) -> Iterator[Sample]:
    if len(kinds := _kinds(entries)) > 1:
        first, other, *_ = kinds.values()
        raise InputError(f"{first} and {other} may be two data sets. Give the path of one, or of its folder.")
    for entry in entries:
        with parsing(entry):
            if ending(entry) == ".npz":
                with entry.open() as file:
                    yield from _npz(name, entry, file)
            else:
                yield from _table(name, entry)


def label_text(value: Any, names: Sequence[Any] = ()) -> str:
    """A whole number gets leading zeros, since classes are in the order of their names.

    It is empty for an image without a class, which Hugging Face labels -1.
    """
    value = value.item() if hasattr(value, "item") else value
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    if value in (None, -1) or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, int) and value >= 0:
        return label_text(names[value]) if len(names) else f"{value:06d}"
    if not isinstance(value, str | bytes):
        raise ValueError(f"a label is {value!r:.40}, and should be a name or a whole number from 0")
    return value if isinstance(value, str) else value.decode()


def _kinds(entries: Sequence[Entry]) -> dict[str, Entry]:
    """One file for each path that differs in more than a split's name and numbers."""
    # The hub ends a shard's name with a hash.
    paths = {entry: re.sub(r"-[0-9a-f]{16}\b", "", "/".join(entry.parts).lower()) for entry in entries}
    words = {entry: re.split(r"[^a-z]+", path) for entry, path in paths.items()}
    return {
        " ".join(w for w in own if not split_named(w, further=True)): entry for entry, own in words.items()
    }


def _split_in(*texts: str) -> str:
    """The first that a word of theirs names."""
    words = (word for text in texts for word in re.split(r"[^a-z]+", text.lower()))
    return next(filter(None, map(split_named, words)), "")


def _split_of(value: Any) -> str:
    if not (split := split_named(label_text(value), further=True)):
        raise ValueError(f"a split is {value!s:.40}, and should be train, val or test")
    return split


def _choose(name: str, entry: Entry, keys: Sequence[str], usual: Sequence[str], option: str) -> str:
    """Return the first of `usual` that is among the keys, or ask for the option `label` or `input`."""
    lower = {heading(key): key for key in keys}
    if found := next((lower[heading(key)] for key in usual if heading(key) in lower), None):
        return found
    plain = [key for key in keys if key.isidentifier() and not heads_files(key)]
    likely = [key for key in plain if ("label" in key.lower()) == (option == "label")] or plain
    raise InputError(
        f"{entry} has {', '.join(keys) or 'nothing':.300}, and seqml cannot tell which are the {option}s. "
        f"Name them, as in {advice(name, **{option: next(iter(likely), 'NAME')})}."
    )


def _npz(name: str, entry: Entry, file: IO[bytes]) -> Iterator[Sample]:
    label, given = parse(name)[1].label, parse(name)[1].input
    with zipfile.ZipFile(file) as archive:
        groups: dict[str, dict[str, str]] = {}
        for member in archive.namelist():
            key = member.removesuffix(".npy")
            plain = "_".join(word for word in key.split("_") if not split_named(word))
            groups.setdefault(_split_in(key), {})[plain] = member

        def whole(member: str) -> Any:
            with archive.open(member) as own:
                if archive.getinfo(member).file_size > MAX_FILE_BYTES:
                    raise ValueError(f"{member} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
                return npy.read_array(own, allow_pickle=False)

        common = groups.pop("", {}) if len(groups) > 1 or "" not in groups else {}
        for split, keys in groups.items():
            keys = common | keys
            images = keys[_choose(name, entry, [*keys], [given] if given else (*IMAGES, *VECTORS), "input")]
            classes = _choose(name, entry, [*keys], [label] if label else (*CLASSES, "classes"), "label")
            labels = whole(keys[classes])
            names = next((whole(keys[key]) for key in NAMES if key in keys and key != classes), ())
            column = next((key for key in (*SPLIT_COLUMNS, "splits") if key in keys), None)
            splits = list(map(_split_of, whole(keys[column]))) if column else None
            own = split or _split_in(*entry.parts[::-1])
            by = (
                f"its array `{column}`"
                if column
                else "the names of its arrays"
                if split
                else "its files' names"
            )
            with archive.open(images) as stream:
                count, rows = _rows(stream)
                if labels.size != count or len(splits or labels) != count:
                    raise ValueError(
                        f"it has {count:,} rows, and labels or splits of the shape {labels.shape}"
                    )
                for n, (row, value) in enumerate(zip(rows, labels.flat, strict=True)):
                    origin, part = f"{n} of {images} in {entry}", splits[n] if splits else own
                    yield Sample(part, label_text(value, names), as_item(row, origin), origin, part and by)


def _rows(stream: IO[bytes]) -> tuple[int, Iterator[Any]]:
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(stream)
    size = math.prod(shape[1:]) * dtype.itemsize
    if dtype.kind not in "biuf" or len(shape) not in (2, 3, 4) or size > MAX_FILE_BYTES:
        raise ValueError(
            f"it should hold numbers, (N, H, W, channels), (N, H, W) or (N, size), and has {dtype}, {shape}"
        )
    if fortran and len(shape) == 2:  # pandas gives these.
        return shape[0], iter(np.frombuffer(stream.read(shape[0] * size), dtype).reshape(shape, order="F"))
    if fortran:
        raise ValueError("its images are in Fortran's order. Save np.ascontiguousarray(images)")
    return shape[0], (np.frombuffer(stream.read(size), dtype).reshape(shape[1:]) for _ in range(shape[0]))


def _table(name: str, entry: Entry) -> Iterator[Sample]:
    lines, label = read_lines(entry, prose=True), parse(name)[1].label
    if len(head := list(islice(lines, 2))) < 2:
        if ending(entry) == ".parquet":  # One of several shards may be empty.
            return
        raise ValueError("it has no rows below its headings")
    headings = [str(cell).strip() for cell in head[0][1]]
    inputs = _input_column(name, entry, dict(zip_longest(headings, head[1][1][: len(headings)])))
    column = next((key for key in headings if heading(key) in SPLIT_COLUMNS), None)
    # A column without a heading is a spreadsheet's or pandas's count of the rows.
    others = [key for key in headings if key not in (inputs, column, "")]
    usual = others if len(others) == 1 and ending(entry) == ".parquet" else CLASSES
    classes = _choose(name, entry, others, [label] if label else usual, "label")
    if twice := [key for key in (inputs, classes) if headings.count(key) > 1]:
        raise ValueError(f"it has two columns {twice[0]}")
    names, split = class_names(entry, classes), _split_in(*entry.parts[::-1])
    if ending(entry) in TEXT_ENDINGS:
        split = split or part_of(entry) or ""  # as in dev.tsv
    by = f"its column `{column}`" if column else "its files' names"
    unit = "row" if ending(entry) == ".parquet" else "line"
    for number, cells in chain(head[1:], lines):
        if any(cells[len(headings) :]):
            raise ValueError(f"line {number} has more cells than headings. Put a text with commas in quotes")
        row = dict(zip_longest(headings, cells))
        value, origin = row[inputs], f"in {unit} {number} of {entry}"
        content = value.get("bytes") if isinstance(value, dict) else value
        if not isinstance(content, bytes | str | list):
            raise ValueError(f"`{inputs}` holds no encoded image, text or vector {origin}")
        part = _split_of(row[column]) if column else split
        item = content if isinstance(content, bytes) else as_item(content, origin)
        yield Sample(part, label_text(_plain_label(row[classes], content), names), item, origin, part and by)


def _input_column(name: str, entry: Entry, row: dict[str, Any]) -> str:
    """Choose by the first row. Encoded images come before their captions."""
    if given := parse(name)[1].input:
        return _choose(name, entry, [*row], [given], "input")
    encoded = [key for key, x in row.items() if isinstance(x, bytes) or (type(x) is dict and "bytes" in x)]
    if encoded:
        return encoded[0] if len(encoded) == 1 else _choose(name, entry, encoded, IMAGES, "input")
    usual = [key for key in row if heading(key) in (*TEXTS, *VECTORS)]
    return _choose(name, entry, [*row], usual if len(usual) == 1 else (), "input")


def _plain_label(label: Any, item: Any) -> Any:
    """Read a label as it is meant, whether the file has types or not. Those of images stay as they are."""
    if isinstance(item, bytes) or not isinstance(label, str):
        return label
    label = unicodedata.normalize("NFC", label).strip()
    if label in MISSING:
        return None
    return int(label.removesuffix(".0")) if re.fullmatch(r"(0|[1-9][0-9]{0,17})(\.0)?", label) else label

"""Data sets that are arrays or tables: NumPy's .npz, and Parquet as Hugging Face writes image sets.

Both are read a few images at a time, and no pickle in them is ever loaded.
"""

import json
import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from seqml.config.data_options import advice, parse
from seqml.data.pixels import picture
from seqml.data.source import Sample
from seqml.data.sources.files import MAX_FILE_BYTES, Entry
from seqml.data.sources.lists import LABELS, SPLIT_COLUMNS
from seqml.data.splitting import split_named
from seqml.errors import InputError

IMAGES = ("images", "image", "imgs", "img", "x", "data", "features", "arr_0")
CLASSES = (*LABELS, "targets", "y", "arr_1")
NAMES = ("class_names", "label_names", "classes")
ROWS_AT_ONCE = 32


def read_tables(name: str, entries: Sequence[Entry]) -> Iterator[Sample]:
    if len(kinds := _kinds(entries)) > 1:
        first, other, *_ = kinds.values()
        raise InputError(f"{first} and {other} may be two data sets. Give the path of one, or of its folder.")
    for entry in entries:
        read = _npz if entry.parts[-1].lower().endswith(".npz") else _parquet
        try:
            with entry.open() as file:
                yield from read(name, entry, file)
        except InputError:
            raise
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(f"Cannot read {entry}: {error}.") from None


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


def _choose(name: str, entry: Entry, keys: Sequence[str], usual: Sequence[str], what: str) -> str:
    lower = {key.lower(): key for key in keys}
    if found := next((lower[key.lower()] for key in usual if key.lower() in lower), None):
        return found
    example = next((key for key in keys if "label" in key.lower()), keys[-1] if keys else "")
    way = f"Name them, as in {advice(name, label=example)}" if what == "labels" else "Call them `images`"
    raise InputError(
        f"{entry} has {', '.join(keys) or 'nothing'}, and seqml cannot tell which are the {what}. {way}."
    )


def _npz(name: str, entry: Entry, file: IO[bytes]) -> Iterator[Sample]:
    label = parse(name)[1].label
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
            images = keys[_choose(name, entry, [*keys], IMAGES, "images")]
            classes = _choose(name, entry, [*keys], [label] if label else (*CLASSES, "classes"), "labels")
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
                        f"it has {count:,} images, and labels or splits of the shape {labels.shape}"
                    )
                for n, (row, value) in enumerate(zip(rows, labels.flat, strict=True)):
                    origin, part = f"{n} of {images} in {entry}", splits[n] if splits else own
                    yield Sample(
                        part, label_text(value, names), partial(picture, row, origin), origin, part and by
                    )


def _rows(stream: IO[bytes]) -> tuple[int, Iterator[Any]]:
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(stream)
    size = math.prod(shape[1:]) * dtype.itemsize
    if dtype.kind not in "biuf" or len(shape) not in (3, 4) or size > MAX_FILE_BYTES:
        raise ValueError(
            f"its images should be numbers, (N, H, W, channels) or (N, H, W), and are {dtype}, {shape}"
        )
    if fortran:
        raise ValueError("its images are in Fortran's order. Save np.ascontiguousarray(images)")
    return shape[0], (np.frombuffer(stream.read(size), dtype).reshape(shape[1:]) for _ in range(shape[0]))


def _parquet(name: str, entry: Entry, file: IO[bytes]) -> Iterator[Sample]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table, label = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False), parse(name)[1].label
    schema = table.schema_arrow
    encoded = [
        field.name
        for field in schema
        if field.type in (pa.binary(), pa.large_binary())
        or (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
    ]
    images = (
        encoded[0] if len(encoded) == 1 else _choose(name, entry, encoded or schema.names, IMAGES, "images")
    )
    others = [column for column in schema.names if column != images]
    column = next((each for each in others if each.lower() in SPLIT_COLUMNS), None)
    others = [each for each in others if each != column]
    classes = _choose(
        name, entry, others, [label] if label else others if len(others) == 1 else CLASSES, "labels"
    )
    described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    names = described.get("info", {}).get("features", {}).get(classes, {}).get("names", ())
    own, by = _split_in(*entry.parts[::-1]), f"its column `{column}`" if column else "its files' names"
    batches = table.iter_batches(
        ROWS_AT_ONCE, columns=[images, classes, *filter(None, [column])], use_threads=False
    )
    for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        content = row[images]["bytes"] if isinstance(row[images], dict) else row[images]
        if not isinstance(content, bytes):
            raise ValueError(f"row {number} of `{images}` holds no encoded image")
        part = _split_of(row[column]) if column else own
        yield Sample(
            part, label_text(row[classes], names), content, f"in row {number} of {entry}", part and by
        )

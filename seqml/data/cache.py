"""Decoded data sets on disk, shared by every process of a user.

An entry is one file: the items of all splits, a JSON index, and the index's length. It is written under
a lock and renamed into place, so readers need no lock, and a file that was cut short has no index.
"""

import hashlib
import json
import os
import tempfile
from collections import Counter
from pathlib import Path
from typing import IO

import numpy as np

from seqml.cache_folder import cache_folder, replacing, writing
from seqml.config.data_options import parse
from seqml.corrections import revision
from seqml.data.dataset import SPLITS, Dataset, Split
from seqml.data.item_writer import ItemWriter
from seqml.data.source import Reading, Source
from seqml.data.splitting import describe, divide

VERSION = revision("decoding")
READERS = 3
"""Raised when some files are read as other classes or splits. Those get a new fingerprint, and the
results of all others stay current, which they would not under a new revision of `decoding`."""
_LENGTH_BYTES = 8


def cached(name: str, source: Source, size: int) -> Dataset:
    """The source at this size, decoded now unless a whole and current entry holds it."""
    key = hashlib.sha256(os.fsencode(source.place + str(parse(name)[1]))).hexdigest()[:24]
    path = cache_folder() / "arrays" / f"{key}-{size}px-v{VERSION}"
    if dataset := _current(name, path, source.stamp):
        return dataset
    with replacing(path) as partial:
        if dataset := _current(name, path, source.stamp):
            return dataset
        with partial.open("w+b") as file, source.read() as reading:
            _write(name, file, reading, size, source.stamp)
            os.fsync(file.fileno())
            dataset = _read(name, file, source.stamp)
        partial.replace(path)
    return dataset


def uncached(name: str, reading: Reading, size: int) -> Dataset:
    """For images that have no stamp. The file behind the arrays goes when they do."""
    with writing(cache_folder()), tempfile.TemporaryFile(dir=cache_folder()) as file:
        _write(name, file, reading, size, "")
        return _read(name, file, "")


def _current(name: str, path: Path, stamp: str) -> Dataset | None:
    try:
        with path.open("rb") as file:
            return _read(name, file, stamp)
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _read(name: str, file: IO[bytes], stamp: str) -> Dataset:
    content = np.asarray(np.memmap(file, dtype=np.uint8, mode="r"))
    length = int.from_bytes(content[-_LENGTH_BYTES:].tobytes(), "little")
    if length + _LENGTH_BYTES > len(content):
        raise ValueError("the entry is cut short")
    end = len(content) - _LENGTH_BYTES - length
    index = json.loads(content[end:-_LENGTH_BYTES].tobytes())
    if (index["stamp"], index["readers"]) != (stamp, READERS):
        raise ValueError("the source has changed, or how it is read")
    images = content[:end].view(index.get("dtype", "u1")).reshape(index["shape"])
    splits, start = {}, 0
    for split in SPLITS:
        counts = index["classes"][split]
        stop = start + sum(counts.values())
        splits[split] = Split(images[start:stop], tuple(counts.values()), tuple(counts))
        start = stop
    said = {"split_by": index["split_by"], "notes": tuple(index["notes"]), "dropped": tuple(index["dropped"])}
    return Dataset(name, index["fingerprint"], splits, **said)


def _write(name: str, file: IO[bytes], reading: Reading, size: int, stamp: str) -> None:
    listed = isinstance(reading.samples, list)
    if parse(name)[1].labels_per_split:
        samples = (
            each._replace(label=each.label and f"{each.split}/{each.label}") for each in reading.samples
        )
        reading = reading._replace(samples=list(samples) if listed else samples)
    if listed and not reading.faults:
        divide(name, Counter(sample[:2] for sample in reading.samples))
    with tempfile.TemporaryFile(dir=cache_folder()) as scratch:
        writer = ItemWriter(name, scratch, reading, size)
        splits = divide(name, writer.counts)
        classes = {s: {k: len(writer.rows[k]) for k in sorted(splits) if splits[k] == s} for s in SPLITS}
        counts = [list(classes[split].values()) for split in SPLITS]
        shape = [sum(map(sum, counts)), *writer.shape(splits)]
        fingerprint = hashlib.sha256(json.dumps([shape, counts]).encode())
        for label in (label for split in SPLITS for label in classes[split]):
            for item in writer.items(label, shape[1:]):
                fingerprint.update(item)
                file.write(item)
    least = parse(name)[1].min_images or 0
    split_by = describe(name, writer.by)
    if reading.labelled_by:
        split_by += f". Its classes are those of {reading.labelled_by}"
    index = {
        "stamp": stamp,
        "readers": READERS,
        "fingerprint": fingerprint.hexdigest(),
        "shape": shape,
        "dtype": "<f4" if writer.noun == "vector" else "u1",
        "classes": classes,
        "split_by": split_by,
        "notes": [*reading.notes, *writer.notes(splits)],
        "dropped": sorted(label for label, rows in writer.rows.items() if len(rows) < least),
    }
    text = json.dumps(index).encode()
    file.write(text + len(text).to_bytes(_LENGTH_BYTES, "little"))
    file.flush()

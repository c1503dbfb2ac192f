"""Decoded data sets on disk, shared by every process of a user.

An entry is one file: the pixels of all splits, a JSON index, and the index's length. It is written under
a lock and renamed into place, so readers need no lock, and a file that was cut short has no index.
"""

import hashlib
import json
import os
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from seqml.corrections import revision
from seqml.data.dataset import SPLITS, Dataset, Split
from seqml.data.pixels import decode, squeeze
from seqml.data.progress import meter
from seqml.data.source import Sample, Source
from seqml.errors import InputError

VERSION = revision("decoding")
_LENGTH_BYTES = 8

# For each split and class, its images as (sort key, row in the spool file).
_Rows = dict[str, dict[str, list[tuple[tuple[int, bytes], int]]]]


def cache_folder() -> Path:
    return Path(os.environ.get("SEQML_CACHE") or user_cache_path("seqml")).expanduser()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Locks `path`, and yields a scratch path beside it that is gone afterwards."""
    with _writing(path.parent), FileLock(f"{path}.lock"):
        partial = Path(f"{path}.partial")
        try:
            yield partial
        finally:
            partial.unlink(missing_ok=True)


def cached(name: str, source: Source, size: int) -> Dataset:
    """The source at this size, decoded now unless a whole and current entry holds it."""
    key = hashlib.sha256(os.fsencode(source.place)).hexdigest()[:24]
    path = cache_folder() / "arrays" / f"{key}-{size}px-v{VERSION}"
    if dataset := _current(name, path, source.stamp):
        return dataset
    with replacing(path) as partial:
        if dataset := _current(name, path, source.stamp):
            return dataset
        with partial.open("w+b") as file:
            _write(name, file, source.samples(), size, source.stamp)
            os.fsync(file.fileno())
            dataset = _read(name, file, source.stamp)
        partial.replace(path)
    return dataset


def uncached(name: str, samples: Iterable[Sample], size: int) -> Dataset:
    """For images that have no stamp. The file behind the arrays goes when they do."""
    with _writing(cache_folder()), tempfile.TemporaryFile(dir=cache_folder()) as file:
        _write(name, file, samples, size, "")
        return _read(name, file, "")


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to the cache {folder}: {error.strerror or error}. "
            "Set SEQML_CACHE to a writable folder with room."
        ) from error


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
    if index["stamp"] != stamp:
        raise ValueError("the source has changed")
    images = content[:end].reshape(index["shape"])
    splits, start = {}, 0
    for split in SPLITS:
        counts = index["classes"][split]
        stop = start + sum(counts.values())
        splits[split] = Split(images[start:stop], tuple(counts.values()), tuple(counts))
        start = stop
    return Dataset(name, index["fingerprint"], splits)


def _write(name: str, file: IO[bytes], samples: Iterable[Sample], size: int, stamp: str) -> None:
    """Images come in any order, so they wait in a spool file: memory holds one at a time."""
    with tempfile.TemporaryFile(dir=cache_folder()) as spool:
        rows, grey = _spool(name, spool, samples, size)
        for split in SPLITS:
            if not rows[split]:
                raise InputError(f"The data set {name} has no {split} classes.")
        classes = {s: {label: len(rows[s][label]) for label in sorted(rows[s])} for s in SPLITS}
        counts = [list(classes[split].values()) for split in SPLITS]
        shape = [sum(map(sum, counts)), size, size, 1 if grey else 3]
        fingerprint = hashlib.sha256(json.dumps([shape, counts]).encode())
        for split in SPLITS:
            for label in classes[split]:
                for _, row in sorted(rows[split][label]):
                    spool.seek(row * size * size * 3)
                    pixels = spool.read(size * size * 3)[:: 3 if grey else 1]
                    fingerprint.update(pixels)
                    file.write(pixels)
    index = {"stamp": stamp, "fingerprint": fingerprint.hexdigest(), "shape": shape, "classes": classes}
    text = json.dumps(index).encode()
    file.write(text + len(text).to_bytes(_LENGTH_BYTES, "little"))
    file.flush()


def _spool(name: str, spool: IO[bytes], samples: Iterable[Sample], size: int) -> tuple[_Rows, bool]:
    """Writes each image as RGB. Returns where each went, and whether all are grey."""
    rows: _Rows = {split: defaultdict(list) for split in SPLITS}
    grey = True
    with meter(f"Decoding {name}") as advance:
        for row, sample in enumerate(samples):
            image = decode(sample)
            pixels = squeeze(image, size).convert("RGB").tobytes()
            grey = grey and pixels[0::3] == pixels[1::3] == pixels[2::3]
            # A class is ordered by content, so that neither file names, nor the container, nor the
            # image size decide which images an episode gets.
            key = zlib.crc32(image.convert("L").tobytes()), hashlib.sha256(pixels).digest()
            rows[sample.split][sample.label].append((key, row))
            spool.write(pixels)
            advance(1)
    return rows, grey

"""Decodes a data set into a scratch file, an item at a time, and notices what is wrong with it."""

import hashlib
import heapq
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, groupby, repeat
from typing import IO

import numpy as np

from seqml.config.data_options import advice, parse
from seqml.data.items import encode_text, encode_vector
from seqml.data.pixels import decode, squeeze
from seqml.data.progress import meter
from seqml.data.source import Reading, Sample
from seqml.data.splitting import seen_classes
from seqml.errors import InputError

MOST_FAULTS, MOST_PAIRS = 1000, 10
SLIVER = 64
"""Of 255 levels."""

_PLACE = 8
"""A row is an item's key, and then its place in so many bytes: a third of the memory of a tuple."""


class ItemWriter:
    """Items come in any order, so they wait here, images as RGB. `rows` has each class's keys and places."""

    def __init__(self, name: str, file: IO[bytes], reading: Reading, size: int) -> None:
        self._name, self._file, self._size = name, file, size
        self.rows: dict[str, list[bytes]] = defaultdict(list)
        self.counts: Counter[tuple[str, str]] = Counter()
        self.noun = ""
        """Whether an item is an "image", a "vector" or a "text"."""
        self._widest = 0
        self._coloured: set[str] = set()
        self._unlabelled: dict[str, str] = {}
        """For each split, the first item that has no class."""
        self.by: set[str] = set()
        self._levels = {False: (255, 0), True: (255, 0)}
        """The darkest and the brightest value, of the ordinary and of the 16-bit images."""
        faults, self._bits = list(reading.faults), parse(name)[1].bits
        with meter(f"Decoding {name}") as advance:
            for sample in reading.samples:
                try:
                    noun, order, content = self._encode(sample)
                    if noun != (self.noun or noun):
                        raise InputError(
                            f"The {noun} {sample.origin} comes after {self.noun}s. Give one kind."
                        )
                    self.noun = noun
                except InputError as error:
                    if not any(sample.origin + " " in fault for fault in reading.faults):
                        faults.append(str(error))
                    if len(faults) > MOST_FAULTS:
                        break
                    continue
                self.counts[sample.split, sample.label] += 1
                if not sample.label:
                    self._unlabelled.setdefault(sample.split, sample.origin)
                    continue
                # A class is ordered by content, so that neither file names, nor the container, nor the
                # image size decide which items an episode gets.
                key = order + hashlib.sha256(content).digest()
                self.rows[sample.label].append(key + file.tell().to_bytes(_PLACE))
                self.by.add(sample.by)
                self._widest = max(self._widest, len(content))
                file.write(len(content).to_bytes(_PLACE) + content)
                advance(1)
        for split in self._unlabelled.keys() & {split for split, label in self.counts if label}:
            faults.append(
                f"The {self.noun} {self._unlabelled[split]} has no class: a label is -1, NA or empty in "
                f"{self.counts[split, '']:,} rows of its {split or 'only'} split. Label or remove them."
            )
        refuse(name, faults)
        for rows in self.rows.values():
            rows.sort()

    def _encode(self, sample: Sample) -> tuple[str, bytes, bytes]:
        """Return the item's noun, what orders an image at any size, and its bytes."""
        if isinstance(sample.image, str):
            return "text", b"", encode_text(sample.image, sample.origin)
        if isinstance(sample.image, np.ndarray):
            size = self._widest // 4 if self.noun == "vector" else None
            return "vector", b"", encode_vector(sample.image, sample.origin, size).tobytes()
        image = decode(sample, self._bits)
        pixels, grey = squeeze(image, self._size).convert("RGB").tobytes(), image.convert("L")
        if sample.label:
            if not pixels[0::3] == pixels[1::3] == pixels[2::3]:
                self._coloured.add(sample.label)
            (low, high), (least, most) = self._levels[image.info["deep"]], grey.getextrema()
            self._levels[image.info["deep"]] = min(low, least), max(high, most)  # type: ignore[assignment]
        return "image", zlib.crc32(grey.tobytes()).to_bytes(4), pixels

    def shape(self, labels: Iterable[str]) -> list[int]:
        """Return that of one item, if these classes are kept."""
        if self.noun == "image":
            return [self._size, self._size, 1 if self._coloured.isdisjoint(labels) else 3]
        return [self._widest // 4 if self.noun == "vector" else self._widest]

    def items(self, label: str, shape: Sequence[int]) -> Iterator[bytes]:
        for row in self.rows[label]:
            self._file.seek(int.from_bytes(row[-_PLACE:]))
            content = self._file.read(int.from_bytes(self._file.read(_PLACE)))
            yield content[::3] if shape[2:] == [1] else content.ljust(self._widest, b"\0")

    def notes(self, splits: Mapping[str, str]) -> Iterator[str]:
        for split in self._unlabelled:
            yield f"its {split} {self.noun}s have no labels, and are left out: {self.counts[split, '']:,}"
        yield from seen_classes(self._name, splits)
        yield from self._leaks(splits)
        for deep, (low, high) in self._levels.items():
            if not 0 <= high - low <= SLIVER:
                continue
            note = f"its {'16-bit ' * deep}images use only the levels from {low} to {high} of 255"
            if deep and not parse(self._name)[1].bits and high <= SLIVER:
                bits = 8 + math.ceil(math.log2(max(high, 1)))
                note += f". If they hold {bits} bits, give it as {advice(self._name, bits=bits)}"
            yield note

    def _leaks(self, splits: Mapping[str, str]) -> Iterator[str]:
        rows = heapq.merge(*(zip(self.rows[label], repeat(label)) for label in splits))
        holders = (
            sorted({label for _, label in same}) for _, same in groupby(rows, lambda x: x[0][:-_PLACE])
        )
        pairs = Counter(
            pair
            for labels in holders
            for pair in combinations({splits[label]: label for label in labels}.values(), 2)
        )
        named = [
            f"{n:,} in both {a} ({splits[a]}) and {b} ({splits[b]})" for (a, b), n in sorted(pairs.items())
        ]
        if named:
            more = f", and more in {len(named) - MOST_PAIRS:,} other pairs of classes" * (
                len(named) > MOST_PAIRS
            )
            yield f"identical {self.noun}s lie in two splits: {', '.join(named[:MOST_PAIRS])}{more}"


def refuse(name: str, faults: Sequence[str]) -> None:
    if len(faults) > 1:
        count = f"more than {MOST_FAULTS:,}" if len(faults) > MOST_FAULTS else len(faults)
        raise InputError("\n  ".join([f"The data set {name} has {count} faults:", *faults[:MOST_FAULTS]]))
    if faults:
        raise InputError(faults[0])

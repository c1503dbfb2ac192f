"""A decoded data set: one uint8 array per split."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, eq=False)
class Split:
    """`images` is (N, height, width, 1 or 3), read-only and sorted by class: `counts[k]` of `classes[k]`."""

    images: NDArray[np.uint8]
    counts: tuple[int, ...]
    classes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Dataset:
    """A data set at one image size. `fingerprint` hashes the pixels and class sizes, never names or paths."""

    name: str
    fingerprint: str
    splits: Mapping[str, Split]
    subset: bool = False
    """Whether it is smaller than the published set that it is."""
    published: str | None = None
    """Which published set it is, under whatever name or path it was asked for."""

"""A decoded data set: one array per split."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, eq=False)
class Split:
    """`images` is read-only and sorted by class: `counts[k]` of `classes[k]`.

    It holds images, uint8 (N, height, width, 1 or 3), or else vectors or texts, (N, width).
    """

    images: NDArray[Any]
    counts: tuple[int, ...]
    classes: tuple[str, ...]

    @property
    def kind(self) -> str:
        return "images" if self.images.ndim == 4 else "texts" if self.images.dtype == np.uint8 else "vectors"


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
    split_by: str = ""
    """Where its split came from."""
    own_split: bool = False
    """Whether it is a published set with another split than the published one."""
    dropped: tuple[str, ...] = ()
    """The classes that had too few images."""
    notes: tuple[str, ...] = ()
    """What its user should know."""
    cut_from: str | None = None
    """Of a slice, the fingerprint of the whole."""

    @property
    def kind(self) -> str:
        return self.splits["test"].kind

    @property
    def inputs(self) -> str | int:
        """The value of the setting `inputs`: "images", "texts", or the size of its vectors."""
        return self.splits["test"].images.shape[1] if self.kind == "vectors" else self.kind

    def describe_inputs(self) -> str:
        return f"vectors of size {self.inputs}" if self.kind == "vectors" else self.kind

    @property
    def validates(self) -> bool:
        return bool(self.splits["val"].classes)

    def describe_split(self) -> str:
        counts = "/".join(str(len(split.classes)) for split in self.splits.values())
        return f"{counts} classes in train/val/test, by {self.split_by}"

    def cautions(self) -> list[str]:
        cautions = []
        if self.own_split:
            cautions.append(f"its split is not the published one of {self.published}")
        if self.dropped:
            more = f" and {len(self.dropped) - 10:,} more" if len(self.dropped) > 10 else ""
            named = ", ".join(self.dropped[:10])
            cautions.append(f"classes with too few {self.kind} are dropped: {named}{more}")
        return [*cautions, *self.notes]


def scored(datasets: Iterable[Dataset]) -> dict[str, str]:
    """The prefix of each split's scores. Validation figures need every data set to have such classes."""
    return {"test": ""} | ({"val": "val_"} if all(dataset.validates for dataset in datasets) else {})

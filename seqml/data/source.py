"""What every reader hands to the cache: labelled items."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple


class Sample(NamedTuple):
    """One text, vector or image. An image is open, encoded, or a function that reads it. `origin` names it.

    `split` is empty if the data has none, and `by` otherwise says what decided it. `label` is empty if
    the image has no class.
    """

    split: str
    label: str
    image: Any
    origin: str
    by: str = ""


class Reading(NamedTuple):
    """If `samples` is a list, its split is checked before any image is decoded."""

    samples: Iterable[Sample]
    notes: tuple[str, ...] = ()
    """What was passed over."""
    faults: tuple[str, ...] = ()
    """They are reported together with any damaged images."""
    labelled_by: str = ""
    """The table that gave the classes, where the folders would give others."""


@dataclass(frozen=True)
class Source:
    """`place` says which data this is, and `stamp` changes whenever that data does."""

    place: str
    stamp: str
    read: Callable[[], AbstractContextManager[Reading]]

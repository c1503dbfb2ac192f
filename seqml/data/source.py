"""What every reader hands to the cache: a stream of labelled images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image


class Sample(NamedTuple):
    """One image, still encoded or already open. `origin` names it in an error."""

    split: str
    label: str
    image: bytes | Image.Image
    origin: str


@dataclass(frozen=True)
class Source:
    """`place` says which data this is, and `stamp` changes whenever that data does."""

    place: str
    stamp: str
    samples: Callable[[], Iterator[Sample]]

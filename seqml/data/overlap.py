"""Which images of one data set are also in another, judged by their pixels."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from seqml.data.dataset import Dataset, Split

STRAY, STRAY_SHARE = 2, 0.01
SIDE = 8
SAMPLE = 2000
"""About how many of a split's images are looked for."""
AT_ONCE = 512
OF_CONTRAST, OF_NEXT = 0.3, 0.4
"""A copy's distance is at most these shares of its own contrast, and of the next nearest image's distance.

That finds JPEG and resized copies, and takes one in a thousand of Omniglot's drawings for a copy.
"""

_known: dict[tuple[str, str, str], NDArray[np.bool_]] = {}
"""By fingerprints. Every cell of a sweep asks again."""


def seen_in(dataset: Dataset, part: str, others: Sequence[Dataset]) -> tuple[Dataset, float] | None:
    """The one of `others` that has most of the split's images, and the share that they have together.

    None if they have only stray ones: no whole class, and at most two images or one in a hundred.
    """
    found = np.array([_copied(dataset, part, other) for other in others])
    seen = np.asarray(found.any(0))
    classes = np.split(seen, np.cumsum([len(places) for places in _sample(dataset.splits[part])])[:-1])
    whole = any(len(images) > STRAY and images.all() for images in classes)
    if whole or seen.sum() > max(STRAY, STRAY_SHARE * len(seen)):
        return others[found.sum(1).argmax()], float(seen.mean())
    return None


def _copied(dataset: Dataset, part: str, other: Dataset) -> NDArray[np.bool_]:
    """For each image of the split's sample, whether it has a copy anywhere in `other`."""
    key = dataset.fingerprint, part, other.fingerprint
    if key not in _known:
        split = dataset.splits[part]
        images = split.images[np.concatenate(_sample(split))]
        _known[key] = _have_copies(np.concatenate([*_thumbnails(images)]), other)
    return _known[key]


def _sample(split: Split) -> list[NDArray[np.int64]]:
    """The places of each class's first images. Their order is a hash's, so they are as good as any."""
    most = max(STRAY + 1, SAMPLE // len(split.counts))
    starts = np.cumsum((0, *split.counts[:-1]))
    return [start + np.arange(min(count, most)) for start, count in zip(starts, split.counts, strict=True)]


def _have_copies(wanted: NDArray[np.float32], dataset: Dataset) -> NDArray[np.bool_]:
    flat = wanted.reshape(len(wanted), -1)
    lengths = np.square(flat).sum(1, keepdims=True)
    nearest = np.full((len(flat), 2), np.inf, np.float32)
    for batch in chain.from_iterable(_thumbnails(split.images) for split in dataset.splits.values()):
        others = batch.reshape(len(batch), -1)
        squares = lengths - 2 * flat @ others.T + np.square(others).sum(1)
        nearest = np.partition(np.hstack([nearest, squares]), 1)[:, :2]
    contrast = np.square(wanted - wanted.mean((1, 2), keepdims=True)).sum((1, 2, 3))
    return nearest[:, 0] <= np.minimum(OF_CONTRAST**2 * contrast, OF_NEXT**2 * nearest[:, 1])


def _thumbnails(images: NDArray[np.uint8]) -> Iterator[NDArray[np.float32]]:
    """Batches of (images, SIDE, SIDE, 3). Whole numbers around 0 keep float32's distances exact."""
    size = images.shape[1]
    cells = np.arange(size) * SIDE // size
    means = (np.unique(cells)[:, None] == cells).astype(np.float32)
    means /= means.sum(1, keepdims=True)
    for start in range(0, len(images), AT_ONCE):
        planes = np.moveaxis(images[start : start + AT_ONCE], 3, 1).astype(np.float32, order="C")
        small = np.moveaxis(np.rint(means @ planes @ means.T) - 128, 1, 3)
        yield np.broadcast_to(small, (*small.shape[:3], 3))

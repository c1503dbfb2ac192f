"""Which images of one data set are also in another, judged by their pixels. Other items must be equal."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqml.data.dataset import Dataset, Split

Pixels = NDArray[np.uint8]

STRAY, STRAY_SHARE = 2, 0.01
SIDE = 8
SAMPLE = 2000
"""About how many of a split's images are looked for."""
AT_ONCE = 128
OF_CONTRAST, OF_NEXT = 0.3, 0.4
"""A copy's thumbnail is at most this far away, as shares of its contrast and of the next one's distance."""
AT_FULL_SIZE = 0.5
"""The same share of contrast for the whole image, since thumbnails cannot tell small glyphs apart."""

_known: dict[tuple[str, str, str], NDArray[np.bool_]] = {}
"""By fingerprints. Every cell of a sweep asks again."""


def seen_in(dataset: Dataset, part: str, others: Sequence[Dataset]) -> tuple[Dataset, float] | None:
    """Find which of `others` has most of the split's images, and the share that they have together.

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
        wanted = [split.images[place] for place in np.concatenate(_sample(split))]
        pool = [image for own in other.splits.values() for image in own.images]
        if split.kind == "images":
            _known[key] = _have_copies(wanted, pool)
        else:
            exact = {item.tobytes().rstrip(b"\0") for item in pool}
            _known[key] = np.array([item.tobytes().rstrip(b"\0") in exact for item in wanted])
    return _known[key]


def _sample(split: Split) -> list[NDArray[np.int64]]:
    """The places of each class's first images. Their order is a hash's, so they are as good as any."""
    most = max(STRAY + 1, SAMPLE // len(split.counts))
    starts = np.cumsum((0, *split.counts[:-1]))
    return [start + np.arange(min(count, most)) for start, count in zip(starts, split.counts, strict=True)]


def _have_copies(wanted: Sequence[Pixels], pool: Sequence[Pixels]) -> NDArray[np.bool_]:
    """Find the nearest of `pool` to each wanted image by thumbnails, and judge whether it is a copy."""
    small, others = _thumbnails(wanted), _thumbnails(pool)
    flat = others.reshape(len(others), -1)
    lengths = np.square(flat).sum(1)
    found = np.zeros(len(wanted), bool)
    for start in range(0, len(wanted), AT_ONCE):
        batch = small[start : start + AT_ONCE].reshape(-1, flat.shape[1])
        distances = np.square(batch).sum(1, keepdims=True) - 2 * batch @ flat.T + lengths
        for n, row in enumerate(distances, start):
            nearest = row.argmin()
            stands_out = row[nearest] <= OF_NEXT**2 * np.delete(row, nearest).min(initial=np.inf)
            found[n] = (
                stands_out
                and _alike(small[n], others[nearest], OF_CONTRAST)
                and _alike(wanted[n], pool[nearest], AT_FULL_SIZE)
            )
    return found


def _alike(image: NDArray[Any], other: NDArray[Any], share: float) -> bool:
    """Whether two images differ by at most this share of the first one's contrast."""
    pixels = image.astype(np.float32)
    contrast = np.square(pixels - pixels.mean((0, 1))).mean()
    return bool(np.square(pixels - other).mean() <= share**2 * contrast)


def _thumbnails(images: Sequence[Pixels]) -> NDArray[np.float32]:
    """Shrink to (images, SIDE, SIDE, 3). Whole numbers around 0 keep float32's distances exact."""
    size = len(images[0])
    cells = np.arange(size) * SIDE // size
    means = (np.unique(cells)[:, None] == cells).astype(np.float32)
    means /= means.sum(1, keepdims=True)
    small = np.empty((len(images), len(means), len(means), 3), np.float32)
    for start in range(0, len(images), AT_ONCE):
        planes = np.moveaxis(np.stack(images[start : start + AT_ONCE]), 3, 1).astype(np.float32, order="C")
        small[start : start + AT_ONCE] = np.moveaxis(np.rint(means @ planes @ means.T) - 128, 1, 3)
    return small

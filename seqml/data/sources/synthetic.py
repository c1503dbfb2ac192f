"""Generated domains that need no download.

Three of them draw the same kind of picture, a striped shape on a plain ground. Each takes one factor as the
class and draws the other two at random for every image, so what one domain teaches a network to see, the
next teaches it to ignore.
"""

import hashlib
import zlib
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from numpy.random import RandomState  # Its streams are the same in every NumPy release.
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from seqml.data.dataset import SPLITS
from seqml.data.source import Reading, Sample, Source

CANVAS = 48
GLYPHS = "synthetic-glyphs"
SYNTHETIC = {
    GLYPHS: "pen strokes, black on white",
    "synthetic-shapes": "an outline, in any stripes and colours",
    "synthetic-textures": "stripes, in any outline and colours",
    "synthetic-colours": "a hue, in any outline, stripes and brightness",
}
"""What makes a class in each domain."""


def synthetic_source(name: str) -> Source:
    stamp = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
    return Source(name, stamp, lambda: nullcontext(Reading(_samples(name))))


def _samples(name: str) -> Iterator[Sample]:
    rng = RandomState(zlib.crc32(name.encode()))
    factor = name.removeprefix("synthetic-")
    for split, classes in zip(SPLITS, (200, 100, 100) if name == GLYPHS else (40, 15, 15), strict=True):
        for number in range(classes):
            images = _glyphs(rng, 20) if name == GLYPHS else _pictures(rng, 30, factor)
            for image in images:
                yield Sample(split, f"{split}-{number:03d}", image, name, "its generator")


def _glyphs(rng: RandomState, count: int) -> Iterator[Image.Image]:
    """One character of two to four curved strokes, as `count` unsteady hands write it."""
    strokes = rng.uniform(-0.75, 0.75, (rng.randint(2, 5), 3, 2))
    hands = strokes + rng.normal(0, 0.07, (count, *strokes.shape))
    slants = np.eye(2) + rng.normal(0, 0.12, (count, 1, 2, 2))
    hands = hands @ slants + rng.uniform(-0.33, 0.33, (count, 1, 1, 2))
    t = np.linspace(0, 1, 8)[:, None]
    bezier = np.hstack([(1 - t) ** 2, 2 * t * (1 - t), t**2])
    for curves in np.rint((bezier @ hands + 1) * CANVAS / 2).reshape(count, len(strokes), -1).tolist():
        image = Image.new("L", (CANVAS, CANVAS), 255)
        pen = ImageDraw.Draw(image)
        for curve in curves:
            pen.line(curve, fill=0, width=3)
        yield image


def _pictures(rng: RandomState, count: int, factor: str) -> Iterator[Image.Image]:
    """`count` pictures that share `factor`, up to a little jitter."""

    def draw(name: str, *shape: int, jitter: float) -> NDArray[np.float32]:
        values = rng.uniform(0, 1, (1 if name == factor else count, *shape))
        return (values + rng.normal(0, jitter, (count, *shape))).astype(np.float32)

    # The outline joins eight radii, at equal angles round the centre.
    radii = 0.1 + 0.5 * draw("shapes", 8, 1, jitter=0.03)
    spokes = np.arange(8) * np.pi / 4
    outlines = rng.normal(0.5, 0.02, (count, 1, 2)) + radii * np.stack([np.cos(spokes), np.sin(spokes)], 1)

    angle, frequency = draw("textures", 2, 1, 1, jitter=0.015).swapaxes(0, 1)
    axis = np.linspace(-1, 1, CANVAS, dtype=np.float32)
    across = axis * np.cos(np.pi * angle) + axis[:, None] * np.sin(np.pi * angle)
    phase = rng.uniform(0, 2 * np.pi, (count, 1, 1)).astype(np.float32)
    stripes = (128 + 127 * np.sin((6 + 11 * frequency) * across + phase)).astype(np.uint8)

    # Brightness is never the class, so that even a hue has to be learned.
    tints = 0.16 * np.cos(2 * np.pi * (draw("colours", 2, 1, jitter=0.03) + np.arange(3) / 3))
    figures = tints[:, 0] + rng.uniform(0.4, 0.75, (count, 1))
    grounds = 0.5 * tints[:, 1] + rng.uniform(0.05, 0.5, (count, 1))
    palettes = figures[:, None] + np.linspace(-0.25, 0.25, 256)[:, None]
    palettes[:, 0] = grounds  # The stripes take the indices from 1 up.

    for outline, shade, palette in zip(outlines, stripes, np.clip(255 * palettes, 0, 255), strict=True):
        mask = Image.new("L", (CANVAS, CANVAS))
        ImageDraw.Draw(mask).polygon(np.rint(outline * CANVAS).ravel().tolist(), fill=1)
        image = Image.fromarray(shade * np.asarray(mask))
        image.putpalette(palette.astype(np.uint8).tobytes())
        yield image

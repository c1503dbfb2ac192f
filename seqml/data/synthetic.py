"""Generated domains that need no download.

Three of them draw the same kind of picture, a striped shape on a plain ground. Each takes one factor as the
class and draws the other two at random for every image, so what one domain teaches a network to see, the
next teaches it to ignore.
"""

import hashlib
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import RandomState  # Its streams are the same in every NumPy release.
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from seqml.data.dataset import SPLITS
from seqml.data.source import Sample, Source

CANVAS = 64
GLYPHS = "synthetic-glyphs"
SYNTHETIC = {
    GLYPHS: "pen strokes, black on white",
    "synthetic-shapes": "an outline, in any stripes and colours",
    "synthetic-textures": "stripes, in any outline and colours",
    "synthetic-colours": "two colours, in any outline and stripes",
}
"""What makes a class in each domain."""


def synthetic_source(name: str) -> Source:
    stamp = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
    return Source(name, stamp, partial(_samples, name))


def _samples(name: str) -> Iterator[Sample]:
    rng = RandomState(zlib.crc32(name.encode()))
    factor = name.removeprefix("synthetic-")
    for split, classes in zip(SPLITS, (200, 100, 100) if name == GLYPHS else (40, 15, 15), strict=True):
        for number in range(classes):
            images = _glyphs(rng, 20) if name == GLYPHS else _pictures(rng, 30, factor)
            for image in images:
                yield Sample(split, f"{split}-{number:03d}", image, name)


def _glyphs(rng: RandomState, count: int) -> Iterator[Image.Image]:
    """One character of two or three curved strokes, as `count` unsteady hands write it."""
    strokes = rng.uniform(-0.8, 0.8, (rng.randint(2, 4), 3, 2))
    hands = strokes + rng.normal(0, 0.06, (count, *strokes.shape))
    hands = hands @ (np.eye(2) + rng.normal(0, 0.09, (count, 1, 2, 2))) + rng.normal(
        0, 0.09, (count, 1, 1, 2)
    )
    t = np.linspace(0, 1, 8)[:, None]
    bezier = np.hstack([(1 - t) ** 2, 2 * t * (1 - t), t**2])
    for curves in np.rint((bezier @ hands + 1) * CANVAS / 2).reshape(count, len(strokes), -1).tolist():
        image = Image.new("L", (CANVAS, CANVAS), 255)
        pen = ImageDraw.Draw(image)
        for curve in curves:
            pen.line(curve, fill=0, width=4)
        yield image


def _pictures(rng: RandomState, count: int, factor: str) -> Iterator[Image.Image]:
    """`count` pictures that share `factor`, up to a little jitter."""

    def draw(name: str, *shape: int, jitter: float) -> NDArray[np.float32]:
        values = rng.uniform(0, 1, (1 if name == factor else count, *shape))
        return (values + rng.normal(0, jitter, (count, *shape))).astype(np.float32)

    axis = np.linspace(-1, 1, CANVAS, dtype=np.float32)
    centre = rng.normal(0, 0.05, (2, count, 1, 1)).astype(np.float32)
    x, y = axis - centre[0], axis[:, None] - centre[1]

    # The outline joins eight radii, at equal angles round the centre.
    radii = 0.2 + 0.9 * draw("shapes", 8, jitter=0.03)
    corners = (0.5 + radii / 2 - 0.5)[..., None] * _SPOKES + 0.5 + centre[:, :, 0].transpose(1, 2, 0) / 2

    angle, frequency = draw("textures", 2, 1, 1, jitter=0.015).swapaxes(0, 1)
    phase = rng.uniform(0, 2 * np.pi, (count, 1, 1)).astype(np.float32)
    across = x * np.cos(np.pi * angle) + y * np.sin(np.pi * angle)
    stripes = 0.22 * np.sin((6 + 11 * frequency) * across + phase)

    colours = 0.22 + 0.56 * draw("colours", 2, 3, jitter=0.07)
    for outline, shade, (inside, outside) in zip(corners, stripes, colours, strict=True):
        figure, ground = (
            np.clip(255 * (colour + weight * shade[..., None]), 0, 255).astype(np.uint8)
            for colour, weight in ((inside, 1.0), (outside, 0.0))
        )
        mask = Image.new("1", (CANVAS, CANVAS))
        ImageDraw.Draw(mask).polygon(np.rint(outline * CANVAS).ravel().tolist(), fill=1)
        yield Image.composite(Image.fromarray(figure), Image.fromarray(ground), mask)


_SPOKES = np.stack([np.cos(np.arange(8) * np.pi / 4), np.sin(np.arange(8) * np.pi / 4)], axis=1)

"""A contact sheet: the images as a trial sees them."""

import unicodedata

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from seqml.data.dataset import Dataset

CLASSES = 6
IMAGES = 10
_TILE = 84
_GAP = 4
_LABEL = 250


def contact_sheet(dataset: Dataset) -> Image.Image:
    """A row of images for each of a few classes, spread evenly over each split."""
    rows = []
    for name, split in dataset.splits.items():
        ends = np.cumsum(split.counts)
        for k in np.linspace(0, len(ends) - 1, min(CLASSES, len(ends)), dtype=int):
            images = split.images[ends[k] - split.counts[k] : ends[k]]
            rows.append((f"{name}, {len(images)} images", split.classes[k], images[:IMAGES]))
    step = _TILE + _GAP
    sheet = Image.new("RGB", (_LABEL + IMAGES * step, len(rows) * step + _GAP), "gainsboro")
    font = ImageFont.load_default(13)
    for row, (note, label, images) in enumerate(rows):
        # Pillow's own font has no accented letters.
        letters = "".join(c for c in unicodedata.normalize("NFD", label) if not unicodedata.combining(c))
        caption = Image.new("RGB", (_LABEL - _GAP, _TILE), "white")
        text = f"{letters.replace('/', chr(10))}\n{note}".encode("ascii", "replace").decode()
        ImageDraw.Draw(caption).multiline_text((8, 16), text, "black", font)
        sheet.paste(caption, (0, _GAP + row * step))
        for column, pixels in enumerate(images):
            tile = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
            resample = Image.Resampling.NEAREST if tile.width < _TILE else Image.Resampling.BILINEAR
            sheet.paste(tile.resize((_TILE, _TILE), resample), (_LABEL + column * step, _GAP + row * step))
    return sheet

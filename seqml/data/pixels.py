"""From an image of any mode and size to a square of 8-bit pixels."""

import io

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from seqml.data.source import Sample
from seqml.errors import InputError

# Pillow opens many more, some by running another program.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


def decode(sample: Sample) -> Image.Image:
    """The image as a viewer shows it on a white page, in mode L or RGB."""
    try:
        image = sample.image
        if isinstance(image, bytes):
            image = Image.open(io.BytesIO(image), formats=FORMATS)
            ImageOps.exif_transpose(image, in_place=True)
        return _flatten(image)
    except UnidentifiedImageError:
        reason = f"it is not a {', '.join(FORMATS[:-1])} or {FORMATS[-1]} file"
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        reason = str(error)
    raise InputError(f"Cannot read the image {sample.origin}: {reason}. Replace or remove it.")


def squeeze(image: Image.Image, size: int) -> Image.Image:
    """The whole image at size x size. Pillow widens the filter when it shrinks, which antialiases."""
    return image.resize((size, size), Image.Resampling.BILINEAR)


def _flatten(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these at 255 instead of scaling them.
        white = 1 if image.mode == "F" else 65535
        values = np.asarray(image, dtype=np.float64) / white
        if not (values.min() >= 0 and values.max() <= 1):
            raise ValueError(f"its values are not between 0 and {white}")
        if white > 1 and 0 < values.max() < 256 / white:
            raise ValueError("it stores 8-bit values in more bits, which shows as black")
        return Image.fromarray(np.rint(values * 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if image.mode in ("1", "L") else "RGB")

"""From an image of any mode and size to a square of 8-bit pixels."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from seqml.data.source import Sample
from seqml.errors import InputError

# Pillow opens many more, some by running another program.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


def decode(sample: Sample, bits: int | None = None) -> Image.Image:
    """The image as a viewer shows it on a white page, in mode L or RGB. `bits` is for 16-bit images.

    Its `info["deep"]` is true if it was one.
    """
    image = sample.image() if callable(sample.image) else sample.image
    try:
        if isinstance(image, bytes):
            image = Image.open(io.BytesIO(image), formats=FORMATS)
            ImageOps.exif_transpose(image, in_place=True)
        flat = _flatten(image, bits)
        flat.info["deep"] = image.mode.startswith("I")
        return flat
    except UnidentifiedImageError:
        reason = f"it is not a {', '.join(FORMATS[:-1])} or {FORMATS[-1]} file"
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        reason = str(error)
    raise InputError(f"Cannot read the image {sample.origin}: {reason}. Replace or remove it.")


def picture(value: Any, origin: str) -> Image.Image:
    """Accepts a Pillow image, or an array or tensor with its channels last or first."""
    if isinstance(value, Image.Image):
        return value
    is_tensor = hasattr(value, "detach")
    pixels = np.asarray(value.detach().cpu() if is_tensor else value)
    if pixels.ndim == 3 and ((is_tensor and len(pixels) in (1, 3, 4)) or pixels.shape[2] not in (1, 3, 4)):
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.ndim not in (2, 3) or pixels.shape[2:] not in ((), (1,), (3,), (4,)) or not pixels.size:
        raise InputError(f"The image {origin} has the shape {pixels.shape}, which is not an image's.")
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if pixels.dtype.kind in "bf" and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = np.rint(pixels * 255).astype(np.uint8)
    elif pixels.dtype.kind == "i" and pixels.min() >= 0 and pixels.max() <= 255:
        pixels = pixels.astype(np.uint8)
    if pixels.dtype != np.uint8 and (pixels.dtype != np.uint16 or pixels.ndim == 3):
        raise InputError(
            f"The image {origin} is neither uint8 nor between 0 and 1. Give it without normalising it."
        )
    return Image.fromarray(pixels)


def squeeze(image: Image.Image, size: int) -> Image.Image:
    """The whole image at size x size. Pillow widens the filter when it shrinks, which antialiases."""
    return image.resize((size, size), Image.Resampling.BILINEAR)


def _flatten(image: Image.Image, bits: int | None) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these at 255 instead of scaling them.
        white = 1 if image.mode == "F" else 2 ** (bits or 16) - 1
        values = np.asarray(image, dtype=np.float64) / white
        if not (values.min() >= 0 and values.max() <= 1):
            raise ValueError(f"its values are not between 0 and {white}")
        if white > 1 and not bits and 0 < values.max() < 256 / white:
            raise ValueError(
                "it stores 8-bit values in more bits, which shows as black unless the option `bits` is given"
            )
        return Image.fromarray(np.rint(values * 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if image.mode in ("1", "L") else "RGB")

"""Items that are not images. A vector is stored as float32, and a text as its UTF-8 with zeros after it."""

import unicodedata
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqml.data.pixels import picture
from seqml.errors import InputError

TEXT_BYTES = 4096
"""A longer text is cut here, beyond the 512 tokens that encoders take. In a batch, every text has so many."""


def as_item(value: Any, origin: str) -> Any:
    """Return a reader's value as a sample holds it: a string, a flat array, or what makes an image."""
    if isinstance(value, str):
        return value
    if hasattr(value, "detach") and value.dim() == 1:
        return value.detach().cpu().double().numpy()
    axes = np.ndim(value[:1]) if isinstance(value, list | tuple) else getattr(value, "ndim", 0)
    return np.asarray(value) if axes == 1 else partial(picture, value, origin)


def encode_text(text: Any, origin: str) -> bytes:
    """Return one spelling of a text, whichever program saved it."""
    if not isinstance(text, str):
        raise InputError(f"The text {origin} should be a string, and is {text!r:.40}.")
    plain = "\n".join(unicodedata.normalize("NFC", text).replace("\0", "").strip().splitlines())
    if not plain:
        raise InputError(f"The text {origin} is empty. Fill it in, or remove it.")
    return plain.encode(errors="replace")[:TEXT_BYTES]


def encode_vector(vector: Any, origin: str, size: int | None = None) -> NDArray[np.float32]:
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(vector).astype("<f4", casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"The vector {origin} should hold numbers, and is {vector!r:.40}.") from None
    if not values.size or values.shape != (size or values.size,):
        raise InputError(
            f"The vector {origin} has the shape {values.shape}, and should have ({size or 'N'},)."
        )
    if not np.isfinite(values).all():
        raise InputError(f"The vector {origin} has a value that is not finite.")
    return values


def text_rows(texts: Iterable[Any]) -> NDArray[np.uint8]:
    """Return texts as a batch holds them, (texts, TEXT_BYTES)."""
    rows = [encode_text(text, f"number {n}") for n, text in enumerate(texts)]
    return np.array(rows, f"S{TEXT_BYTES}").view(np.uint8).reshape(len(rows), TEXT_BYTES)


def texts(rows: Any) -> list[str]:
    """Return the strings of stored or batched texts, (texts, bytes)."""
    rows = rows if isinstance(rows, np.ndarray) else rows.numpy(force=True)
    return [row.tobytes().rstrip(b"\0").decode(errors="ignore") for row in rows]

"""A trial's training curves."""

import json
from typing import Any

from tune.storage import files


def migrate_curves(content: bytes) -> bytes:
    curves = {name: curve for name, curve in json.loads(content).items() if isinstance(curve, list)}
    whole = padded(curves)
    return content if whole == curves else files.encode(whole)


def padded(curves: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Pad a curve that the first release left short, because the last points lacked its key."""
    length = len(curves.get("step", ()))
    return {name: curve + [None] * (length - len(curve)) for name, curve in curves.items()}

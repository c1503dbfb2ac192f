"""A trial's curves.json."""

import json

from tune.storage import files


def migrate_curves(content: bytes) -> bytes:
    """Pad a curve that the first release left short, because the last points lacked its key."""
    curves = {name: curve for name, curve in json.loads(content).items() if isinstance(curve, list)}
    length = len(curves.get("step", ()))
    if all(len(curve) >= length for curve in curves.values()):
        return content
    return files.encode({name: curve + [None] * (length - len(curve)) for name, curve in curves.items()})

"""Which setting an error is about, and how to write that setting instead."""

import re
from collections.abc import Mapping
from typing import Any

from seqml.config.keys import DATA
from seqml.errors import InputError
from tune.records.errors import SweepError
from tune.spec.hydra import LISTS, advice, inline_yaml, parse_values
from tune.spec.origin import Origin, Place


def key_at_fault(message: str, settings: Mapping[str, Any]) -> str | None:
    """Return the key that the message begins with, or else one that it names, or whose data set it names."""
    words = [word.strip(".").removeprefix("search.space.") for word in re.findall(r"[\w.]+", message)]
    named = [word for word in words if word in settings]
    if named and named[0] == words[0]:
        return named[0]
    data = [key for key in DATA if key in settings and _names_data(message, settings[key])]
    parts = [word.partition(".")[0] for word in words[:1]]
    candidates = [*data, *named] if "data set" in message else [*named, *data]
    return next((key for key in [*candidates, *parts] if key in settings), None)


def _names_data(message: str, value: Any) -> bool:
    names = (str(name).partition("[")[0] for name in (value if isinstance(value, list) else [value]))
    return any(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", message) for name in names)


def in_cell(
    error: InputError, cell: str, settings: Mapping[str, Any], places: Mapping[str, Place], origin: Origin
) -> SweepError:
    """Return the error with advice, the cell's name, and where the setting was written."""
    lines, place = [str(error)], places.get("variant", ())
    if key := key_at_fault(lines[0], dict.fromkeys(places.keys() - {"variant"}) | dict(settings)):
        place = places[key]
        lines.append(_advice(key, settings.get(key), place, repr(settings.get(key))[:80] in lines[0]))
    lines.append(cell and f"In the cell: {cell}")
    return origin.error("\n".join(filter(None, lines)), place)


def _advice(key: str, value: Any, place: Place, quoted: bool) -> str:
    """Say how to write the setting.

    `quoted` says that the value was refused as a whole, rather than an item of it.
    """
    if place[0] != "trial" and (place[0] != "variants" or len(place) != 3):
        return advice(key, value)
    name, grid = ".".join(place), ".".join([*place[:-1], "grid"] if place[0] == "variants" else ["grid"])
    values = parse_values(value) if isinstance(value, str) else None
    if values and key in LISTS:
        return f"A list goes in brackets: '{name}={inline_yaml(values)}'."
    if isinstance(value, dict) and list(value) == ["value"]:
        return f"Write the value alone: '{name}={inline_yaml(value['value'])}'."
    if isinstance(value, dict) and value.keys() & {"min", "low"}:
        return f"A range is searched, so it goes in a space: 'search.space.{key}={inline_yaml(value)}'."
    if isinstance(value, dict):
        values = value.get("values")
    elif isinstance(value, list) and key not in LISTS and quoted:
        values = value
    if values:
        return f"Several values go in a grid: '{grid}.{key}={inline_yaml(values)}'."
    return advice(key, value)


def with_advice(error: InputError, settings: Mapping[str, Any]) -> str:
    """Return the message with advice for `seqml train`, which has no grid."""
    key = key_at_fault(str(error), settings)
    value = settings[key] if key else None
    values = parse_values(value) if isinstance(value, str) else None
    if values and key in LISTS:
        hint = f"A list goes in brackets: '{key}={inline_yaml(values)}'."
    elif values or key == "seeds":
        one = f"{'seed' if key == 'seeds' else key}={inline_yaml(values[0] if values else 0)}"
        hint = f"`seqml train` runs one trial, so give one value: '{one}'. `seqml sweep` runs several."
    else:
        hint = advice(str(key), value)
    return f"{error}\n{hint}" if hint else str(error)

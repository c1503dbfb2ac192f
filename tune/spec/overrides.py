"""KEY=VALUE arguments, and the edits that they make to a sweep file."""

from collections.abc import Iterable
from typing import Any

from seqml.errors import InputError
from seqml.fields import choices
from seqml.keys import PARTS, dotted, flatten
from tune.spec.space import Range
from tune.spec.yaml_text import parse

SECTIONS = ("name", "trial", "grid", "variants", "seeds", "baseline", "search", "resources")

Place = tuple[str, ...]
"""Where a value stands in a sweep file, such as ("variants", "small", "grid", "method.blocks")."""


def read_pairs(arguments: Iterable[str]) -> dict[str, Any]:
    """Read each value as YAML."""
    pairs: dict[str, Any] = {}
    for argument in arguments:
        key, _, text = (part.strip() for part in argument.partition("="))
        if not key or not text:
            raise InputError(f"Expected KEY=VALUE, not {argument!r}. Quote an argument that holds spaces.")
        if key in pairs:
            raise InputError(f"{key} is given twice")
        pairs[key] = text if key == "name" else parse(text, f"The value of {key}")
    return pairs


def apply(document: dict[str, Any], key: str, value: Any) -> Place:
    """Set a dotted key in a document whose settings are flat, or remove it if the value is None."""
    place = _locate(document, key)
    parent = document
    for depth, part in enumerate(place[:-1], start=1):
        parent = parent.setdefault(part, {})
        if not isinstance(parent, dict):
            raise InputError(f"Cannot set {key}: {'.'.join(place[:depth])} has no keys. Set it as a whole.")
    last = place[-1]
    if value is None:
        if last not in parent:
            raise InputError(f"Cannot remove {key}: the sweep does not set it. {choices(last, parent)}")
        del parent[last]
        return place
    parent.update(flatten({last: value}))  # a part's options merge by key
    return place


def _locate(document: dict[str, Any], key: str) -> Place:
    section, _, rest = key.partition(".")
    if section not in SECTIONS:
        raise InputError(
            f"Cannot set {key}: a sweep file has no {section!r}. {choices(section, SECTIONS)} "
            f"For a trial's setting, write trial.{key}=VALUE."
        )
    if section != "variants" or not rest:
        return (section, *_within(section, rest))
    variants = document.get("variants", {})
    names = [name for name in variants if f"{rest}.".startswith(f"{name}.")]
    if not names:
        if "." in rest:
            name = rest.partition(".")[0]
            raise InputError(f"Cannot set {key}: there is no variant {name!r}. {choices(name, variants)}")
        return (section, rest)
    name = max(names, key=len)
    rest = rest[len(name) + 1 :]
    part, _, key = rest.partition(".")
    if part in ("grid", "search"):
        return (section, name, part, *_within(part, key))
    return (section, name, *_within("trial", rest))


def _within(section: str, key: str) -> Place:
    if section == "search" and key.startswith("space."):
        key = key.removeprefix("space.")
        setting, _, last = key.rpartition(".")
        if last in Range.model_fields and setting not in ("", *PARTS):
            return ("space", setting, last)
        return ("space", *_within("grid", key))
    if section == "grid" and key.startswith("domains."):
        return ("domains", key.removeprefix("domains."))
    return (dotted(key),) if key else ()

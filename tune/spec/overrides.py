"""KEY=VALUE arguments, and the edits that they make to a sweep file."""

from collections.abc import Iterable
from typing import Any

from seqml.config.fields import choices
from seqml.config.keys import DATA, INNER_LOOP, PARTS, dotted, flatten
from seqml.errors import InputError
from seqml.protocols.resolving import BUILT_IN_KEYS
from tune.spec.hydra import LISTS, parse_values
from tune.spec.origin import Place
from tune.spec.space import Range
from tune.spec.yaml_text import parse

SECTIONS = (
    *("name", "trial", "grid", "variants", "seeds", "baseline", "primary", "margin"),
    *("search", "resources", "keep", "names", "log_to"),
)
_SETTINGS = {"seed", *INNER_LOOP, *BUILT_IN_KEYS}


def is_setting(key: str) -> bool:
    return key.partition(".")[0] in _SETTINGS


def read_pairs(arguments: Iterable[str]) -> dict[str, Any]:
    """Read each value as YAML."""
    return {key: _value(key, text) for key, (text, _) in split(arguments).items()}


def split(arguments: Iterable[str], *, removals: bool = False) -> dict[str, tuple[str, str]]:
    """Map each key to the text of its value and the whole argument. Hydra's `+key` and `++key` are `key`."""
    pairs: dict[str, tuple[str, str]] = {}
    for argument in arguments:
        key, _, text = (part.strip() for part in argument.lstrip("+").partition("="))
        if removals and key.startswith("~"):
            if text:
                raise InputError(f"To remove {key[1:]}, write '{key}' without a value.")
            key, text = key[1:], "null"
        if not key or not text:
            raise InputError(f"Expected KEY=VALUE, not {argument!r}. Quote an argument that holds spaces.")
        if key in pairs:
            raise InputError(f"{key} is given twice")
        pairs[key] = text, argument
    return pairs


def _value(key: str, text: str) -> Any:
    return text if key == "name" else parse(text, f"The value of {key}")


def read_edit(document: dict[str, Any], key: str, text: str) -> tuple[Place, Any]:
    """Return the place that an override sets, and its value. Several values for a setting make it an axis."""
    if ".domain_steps." in f".{key}":
        raise InputError(f"Cannot set {key}: give the whole mapping, as in 'domain_steps={{cub: 2000}}'.")
    values = parse_values(text)
    if key == "seed":
        return ("seeds",), None if text == "null" else values or [_value(key, text)]
    place = _locate(document, key)
    in_variant = place[0] == "variants" and len(place) > 2
    section, *rest = place[2:] if in_variant else place
    if values and (section in ("seeds", "log_to") or (section in ("grid", "search") and rest)):
        return place, values
    last = place[-1]
    if values and ((section == "trial" and rest) or (in_variant and section not in ("grid", "search"))):
        # A path or a part's own option may be text with a comma, and `a,b` may be meant as one list.
        unclear = last in (*DATA, *LISTS) or "." in last or ":" in text
        if not unclear or text[0] in "[{":
            return (*(place[:2] if in_variant else ()), "grid", last), values
    value = _value(key, text)
    if is_setting(key) and section != "trial" and isinstance(value, list) and last in LISTS:
        return place, [value]  # one value, though it replaces an axis
    return place, value


def apply(document: dict[str, Any], place: Place, value: Any) -> None:
    """Set a place in a document whose settings are flat, or remove it if the value is None."""
    key = ".".join(place)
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
    else:
        parent.update(flatten({last: value}))  # a part's options merge by key


def _locate(document: dict[str, Any], key: str) -> Place:
    section, _, rest = key.partition(".")
    if is_setting(key) or (key.isidentifier() and key not in SECTIONS and _has_own_protocol(document)):
        # It goes to the section that decides it.
        if dotted(key) in document.get("search", {}).get("space", {}):
            return ("search", "space", dotted(key))
        return ("grid" if dotted(key) in document.get("grid", {}) else "trial", dotted(key))
    if section == "hydra":
        raise InputError(f"Cannot set {key}: remove it. Results go where --out says.")
    if section not in SECTIONS:
        raise InputError(
            f"Cannot set {key}: a sweep file has no section or setting {section!r}. "
            + choices(section, [*SECTIONS, *sorted(_SETTINGS)])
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


def _has_own_protocol(document: dict[str, Any]) -> bool:
    """Return whether it names a user's protocol, whose keys only the plan knows."""
    bodies = [document.get("trial", {}), document, *document.get("variants", {}).values()]
    return any(
        ":" in str(section.get("protocol")) for body in bodies for section in (body, body.get("grid", {}))
    )


def _within(section: str, key: str) -> Place:
    if section == "search" and key.startswith("space."):
        key = key.removeprefix("space.")
        setting, _, last = key.rpartition(".")
        if last in Range.model_fields and setting not in ("", *PARTS):
            return ("space", setting, last)
        return ("space", *_within("grid", key))
    head, dot, rest = key.partition(".")
    if dot and f"{section}.{head}" in ("grid.domains", "search.halving", "search.sampler_options"):
        return (head, rest)
    return (dotted(key),) if key else ()

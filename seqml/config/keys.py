"""How the keys of a trial's settings are spelt."""

from collections.abc import Mapping
from typing import Any

from seqml.errors import InputError

PARTS = ("backbone", "learner", "method", "inner")
"""Each is a name with options."""
INNER_LOOP = ("inner_steps", "inner_lr", "first_order")
"""Options of these names, a learner's or an inner learner's, need no prefix."""
DATA = ("dataset", "domains", "unseen")
SHAPE = {"ways": "eval_ways", "shots": "eval_shots", "queries": "eval_queries"}
"""The keys of a training episode's shape, and those of an evaluation episode's, which default to them."""


def dotted(key: str) -> str:
    """The one spelling of a key: `method` for `method.name`, and `inner_lr` for `learner.inner_lr`."""
    part, _, option = key.partition(".")
    if part in PARTS and option == "name":
        return part
    return option if part in ("learner", "inner") and option in INNER_LOOP else key


def option_key(part: str, option: str) -> str:
    """Return the key of a part's option. Those of a user's protocol have no prefix."""
    return option if part == "protocol" else dotted(f"{part}.{option}")


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Spell `method: {name: x, blocks: 8}` as `method: x` and `method.blocks: 8`. `prefix` is for errors."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        nested = key in PARTS and isinstance(value, Mapping)
        for name, item in ({f"{key}.{k}": v for k, v in value.items()} if nested else {key: value}).items():
            if (name := dotted(str(name))) in flat:
                raise InputError(f"{prefix}{name}: is given twice")
            flat[name] = _data(item, f"{prefix}{name}") if name in DATA else item
    return flat


def _data(given: Any, key: str) -> Any:
    from seqml.config.data_options import format_names  # It needs this module, by way of `fields`.

    return format_names(given, key)

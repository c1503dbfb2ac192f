"""What a method reports, as plain JSON values: training curves, all of one length, and final figures."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from seqml.config.keys import INNER_LOOP
from seqml.errors import InputError
from seqml.protocols.resolving import BUILT_IN_KEYS

RESERVED = ("step", "loss", "domain", "format")
"""The log's own curves, and the number that the store writes beside them."""
COLUMNS = re.compile(
    r"(val_)?(acc|bwt|fwt|forgetting|(learning|worst|unseen|routing)_acc|tau(_\w+)?)|published_\w+|trial_id|variant|seed"
    r"|status|seconds|error|code|device|notes|cell|point|reported|n|name|pareto|chosen"
)
"""The tables' own columns."""
DEEPEST = 32


def reported(report: Any) -> dict[str, Any]:
    """A copy of what `Method.report` returned, in plain values, under keys that are not reserved."""
    if not isinstance(report, Mapping):
        raise InputError(f"method: report() should return a dict; got a {type(report).__name__}")
    point = _plain(report, "report()", 0)
    return _once([(f"method.{k}" if k in RESERVED else k, v) for k, v in point.items()], "report()")


def final_figures(figures: Any) -> dict[str, float | None]:
    """What `Method.metrics` returned, under names that are free. One that is not finite is undefined."""
    if not isinstance(figures, Mapping):
        raise InputError(f"method: metrics() should return a dict; got a {type(figures).__name__}")
    settings, items = {*BUILT_IN_KEYS, *INNER_LOOP}, []
    for key, value in _plain(figures, "metrics()", 0).items():
        if not isinstance(value, int | float | None):
            raise InputError(f"method: metrics()[{key!r:.60}] should be one number; got {value!r:.60}")
        name = re.sub(r"\W", "_", key)
        name = f"own_{name}" if not name or COLUMNS.fullmatch(name) or name in settings else name
        items.append((name, float(value) if value is not None and math.isfinite(value) else None))
    return _once(items, "metrics()")


def _plain(value: Any, where: str, depth: int) -> Any:
    if depth > DEEPEST:
        raise InputError(f"method: {where:.60} holds itself, or is nested more than {DEEPEST} deep")
    if isinstance(value, Tensor):
        value = value.to_dense().tolist()
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        items = [(_key(k, where), _plain(v, f"{where}[{k!r}]", depth + 1)) for k, v in value.items()]
        return _once(items, where)
    if isinstance(value, list | tuple):
        return [_plain(item, where, depth + 1) for item in value]
    if not isinstance(value, int | float | str | None):
        raise InputError(
            f"method: {where} holds a {type(value).__name__}, which cannot be stored in the training curves. "
            "Report real numbers, strings, tensors and arrays, or lists and dicts of them."
        )
    try:
        # A subclass, such as a user's enum, becomes the number or text that it stands for.
        return value if type(value) is float else json.loads(json.dumps(value))
    except ValueError as error:
        raise InputError(f"method: {where} cannot be stored in the training curves: {error}") from None


def _key(key: Any, where: str) -> str:
    plain = _plain(key, f"a key of {where}", 0)
    return plain if isinstance(plain, str) else json.dumps(plain)


def _once(items: list[tuple[str, Any]], where: str) -> dict[str, Any]:
    by_key: dict[str, Any] = {}
    for key, value in items:
        if key in by_key:
            raise InputError(f"method: two keys of {where} would both be stored as {key!r}")
        by_key[key] = value
    return by_key

"""Hydra's ways to write several values, and what to write where they are not read."""

import json
import math
import re
from contextlib import suppress
from fractions import Fraction
from typing import Any

from seqml.errors import InputError
from tune.spec.yaml_text import parse

MAX_RANGE = 100_000
LISTS = ("domains", "unseen", "augment", "backbone.widths", "backbone.train")
"""One value of these settings is a list."""

_NUMBER = r"\s*(-?(?:\d{1,15}\.?\d{0,20}|\.\d{1,20})(?:[eE][-+]?\d{1,2})?)\s*"


def parse_values(text: str) -> list[Any] | None:
    """Return the values of `a,b`, `choice(a,b)` or `range(1,9,2)`, or None if the text is none of them."""
    if match := re.fullmatch(rf"range\({_NUMBER}(?:,{_NUMBER})?(?:,{_NUMBER})?\)", text):
        return _range([number for number in match.groups() if number])
    choice = re.fullmatch(r"choice\((.*)\)", text)
    if not choice and ("," not in text or re.match(r"\w+\(", text) or re.search(r"\d,0\d", text)):
        return None  # 0,01 and 10,000 are each meant as one number
    with suppress(InputError):
        values = parse(f"[{choice[1] if choice else text}]", "")
        if isinstance(values, list) and (choice or len(values) > 1):
            return values
    return None


def _range(numbers: list[str]) -> list[Any] | None:
    if len(numbers) == 1:
        numbers = ["0", *numbers]
    start, stop, step = map(Fraction, [*numbers, "1"][:3])
    if not step or not 0 < (length := math.ceil((stop - start) / step)) <= MAX_RANGE:
        return None
    kind = int if start.denominator == step.denominator == 1 else float
    return [kind(start + index * step) for index in range(length)]


def inline_yaml(value: Any) -> str:
    """Format a value as YAML on one line."""
    return re.sub(r'"((?!true|false|null)[a-z][\w./-]*)"', r"\1", json.dumps(value, ensure_ascii=False))


def advice(key: str, value: Any) -> str:
    """Return what to write for a value that was refused, if it looks like a habit from another tool."""
    if not isinstance(value, str):
        return ""
    if "${" in value:
        return "There is no ${...} interpolation. Write the value, or repeat one with a YAML anchor."
    if match := re.fullmatch(rf"(tag\(log,\s*)?interval\({_NUMBER},{_NUMBER}\)(?(1)\))", value):
        span = f"{{low: {match[2]}, high: {match[3]}{', log: true' if match[1] else ''}}}"
        return f"A range is searched. Give `seqml sweep` the override 'search.space.{key}={span}'."
    if re.match(r"(range|choice|interval|glob|sort|shuffle|tag|int|float)\(", value) and not parse_values(
        value
    ):
        return f"List the values, as in [1, 2]. A range(START,STOP,STEP) must hold 1 to {MAX_RANGE:,}."
    if re.fullmatch(r"\d+,0\d+", value):
        return "Write a number without a comma, as in 0.01 or 10000."
    return ""

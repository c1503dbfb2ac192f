"""Wording shared by messages and tables."""

import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

_JOINERS = "\u200c\u200d"  # invisible, but part of ordinary Persian words and of emoji
_SLICE = re.compile(r"(.+[\[,]slice=)([0-9]{1,4})(/[0-9]+\])")

QUIET_SECONDS = 60
"""Without a terminal, long trials report this often."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """Return one line that cannot move a terminal's cursor: control characters are spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _JOINERS else ascii(c)[1:-1] for c in text)


def valid_utf8(text: str) -> str:
    """Escape surrogates.

    Python keeps the bytes of a file name that is not UTF-8 as surrogates, which no file can hold.
    """
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def clipped(text: str, most: int) -> str:
    """Return valid UTF-8 of about `most` characters at most, with its beginning and its end."""
    if len(text) > most + 50:
        text = f"{text[: most // 2]} [{len(text) - most:,} characters left out] {text[-most // 2 :]}"
    return valid_utf8(text)


def show(value: Any) -> str:
    """Return a setting's value, as tables and messages give it."""
    if isinstance(value, list | tuple):
        return " > ".join(_with_slices_joined(map(show, value))) or "none"
    if isinstance(value, dict):
        pairs = (
            f"{key}: {json.dumps(value[key], ensure_ascii=False, sort_keys=True)}" for key in sorted(value)
        )
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and float(short := f"{value:.12g}") == value:
        return short
    return str(value)  # every digit, so that numbers which differ never look alike


def _with_slices_joined(names: Iterable[str]) -> Iterator[str]:
    """Join neighbouring slices of one set: `cub[slice=3>1>2/4]`, or in turn `cub[slice=1..3/4]`."""
    parts = (match.groups() if (match := _SLICE.fullmatch(name)) else (name, "", "") for name in names)
    for (head, tail), run in itertools.groupby(parts, lambda part: (part[0], part[2])):
        numbers = [number for _, number, _ in run]
        if not tail:
            yield from [head] * len(numbers)
        elif len(numbers) > 2 and all(int(b) == int(a) + 1 for a, b in itertools.pairwise(numbers)):
            yield f"{head}{numbers[0]}..{numbers[-1]}{tail}"
        else:
            yield f"{head}{'>'.join(numbers)}{tail}"


def ticks_for(numbers: list[float]) -> list[str]:
    """Return four digits of each, or all of them where four do not tell it from another."""
    short = [f"{number:.4g}" for number in numbers]
    times = Counter(short)
    return [text if times[text] == 1 else show(number) for text, number in zip(short, numbers, strict=True)]


def label(variant: str | None, settings: dict[str, Any]) -> str:
    """Return what tells a cell from the others, such as "five-shot method=er"."""
    lists_last = sorted(settings.items(), key=lambda item: isinstance(item[1], list | tuple))
    pairs = [f"{key}={show(value)}" for key, value in lists_last if value is not None]
    return printable(" ".join([variant, *pairs] if variant else pairs))


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def tau_text(tau: float | None, bound: float | None, form: str = ".2f") -> str:
    if tau is not None and not math.isnan(tau):
        return f"{tau:{form}}"
    return "" if bound is None or math.isnan(bound) else f"{'<' if bound < 1 else '>'} {bound:g}"


def spread(mean: float, std: float = math.nan, form: str = ".2f") -> str:
    if math.isnan(mean):
        return ""
    return f"{mean:z{form}}" if math.isnan(std) else f"{mean:z{form}} ± {std:{form}}"


def share(done: int, seeds: int) -> str:
    return str(done) if done == seeds else f"{done}/{seeds}"


def p_text(p: float) -> str:
    return "" if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"

"""The filter and the order of every table on the page. Both read a row's texts, as the reader does."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

Row = TypeVar("Row")

_NUMBER = re.compile(r"(?:[<>] )?([-+]?(?:\d+(?:,\d{3})*\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?:$|[ /%])")
_SETTING = re.compile(r"([^\s=]+)=([^\s,;]+)")


def select(
    rows: Iterable[Row], headings: Sequence[str], texts: Callable[[Row], Sequence[str]], query: str, sort: str
) -> list[Row]:
    """Keep the rows that match every word of the query.

    `sort` is a heading, after a minus for the descending order. Empty values come last in either order.
    """
    kept, keys = list(rows), [heading.lower() for heading in headings]
    for word in query.lower().split():
        kept = [row for row in kept if _matches(word, keys, [text.lower() for text in texts(row)])]
    if sort.removeprefix("-") in headings:
        column = headings.index(sort.removeprefix("-"))
        kept.sort(key=lambda row: _rank(texts(row)[column]), reverse=sort.startswith("-"))
        kept.sort(key=lambda row: not texts(row)[column])
    return kept


def _matches(word: str, keys: Sequence[str], texts: Sequence[str]) -> bool:
    """A text may itself hold settings, as the name of a cell does."""
    pairs = [*zip(keys, texts, strict=True), *_SETTING.findall(" ".join(texts))]
    key, equals, value = word.partition("=")
    if equals:
        return any(name == key and (not value or _is_value(text, value)) for name, text in pairs)
    if _number(word) is None:
        return any(word in text for text in texts)
    # A trial's id may begin with digits.
    return any(text.startswith(word) if _number(text) is None else _is_value(text, word) for _, text in pairs)


def _is_value(text: str, value: str) -> bool:
    if (number := _number(value)) is not None and _number(text) is not None:
        return _number(text) == number
    return value in (text, text.partition(" ")[0])  # a space ends a word of the query


def _rank(text: str) -> tuple[bool, float, str]:
    number = _number(text)
    return number is None, number or 0, text


def _number(text: str) -> float | None:
    """Return the number that it begins with, such as the mean of `60.00 ± 1.20`."""
    match = _NUMBER.match(text)
    return float(match[1].replace(",", "")) if match else None

"""Short heads for a table's columns, which still tell an order of domains from the others."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tune.analysis.names import Names
from tune.analysis.pivot import DATA_KEYS, Pivot
from tune.records.wording import count, show

LONGEST = 14
"""Characters. A number with its spread takes about as many."""
_FOLDERS = re.compile(r"^[^\[]*/(?=[^/\[])")


def column_heads(pivot: Pivot, names: Names, *, short: bool = True) -> tuple[list[str], list[str]]:
    """Return the heads, that of the mean among them, and the sentence that explains any abbreviations."""
    heads = [names.value(value) if pivot.key else "" for value in pivot.columns]
    legend = []
    if pivot.key == "shots" and pivot.lead.built_in:
        heads = [names.given.get(show(shots)) or count(shots, "shot") for shots in pivot.columns]
    elif pivot.key in DATA_KEYS and short:
        orders = {
            number: [names.value(item) for item in (value if isinstance(value, list) else [value])]
            for number, value in enumerate(pivot.columns)
            if show(value) not in names.given
        }
        codes = _codes(list(orders.values()))
        for number, order in orders.items():
            heads[number] = "→".join(codes[name] for name in order)
        if explained := [f"{code}: {name}" for name, code in codes.items() if code != name]:
            legend = ["; ".join(explained) + "."]
    mean = "mean of all" if "mean" in heads else "mean"
    return [*heads, mean] if pivot.has_mean else heads, legend


def _codes(orders: Sequence[list[str]]) -> dict[str, str]:
    """Return the longest abbreviations of the data sets that fit, or else the shortest that differ."""
    names = list(dict.fromkeys(name for order in orders for name in order))
    distinct = [
        dict(zip(names, codes, strict=True))
        for codes in _abbreviations(names)
        if all(codes) and len({*codes}) == len(names)
    ]

    def length(codes: dict[str, str]) -> int:
        return max((len("→".join(map(codes.__getitem__, order))) for order in orders), default=0)

    numbered = {name: f"D{number}" for number, name in enumerate(names, start=1)}
    fitting = next((codes for codes in distinct if length(codes) <= LONGEST), None)
    return fitting or min([*distinct[-1:], numbered], key=lambda codes: length(codes) > 2 * LONGEST)


def _abbreviations(names: Sequence[str]) -> Iterator[list[str]]:
    """Yield ever shorter forms: without folders and shared words, and then their first letters."""
    yield list(names)
    words = [re.findall(r"[^\W_]+", _FOLDERS.sub("", name)) for name in names]
    times = Counter(word for own in words for word in set(own))
    stems = ["-".join([word for word in own if times[word] == 1] or own) for own in words]
    yield stems
    for letters in (3, 2, 1):
        yield [stem[:1].upper() + stem[1:letters] for stem in stems]

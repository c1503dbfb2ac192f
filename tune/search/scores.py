"""A point's score, and which point wins. Both the search and its tables decide by these."""

import math
from collections.abc import Sequence

from tune.records.results import StoredResult

Score = list[float]
"""For each objective, the mean over all the seeds."""


def score(records: Sequence[StoredResult], maximize: Sequence[str]) -> Score | None:
    """None unless every seed is done and has every figure: the mean of the rest would be biased."""
    if any(record.status != "done" for record in records):
        return None
    columns = [[_figure(record, name) for record in records] for name in maximize]
    known = [[value for value in column if value is not None] for column in columns]
    return [math.fsum(column) / len(column) for column in known] if known == columns else None


def _figure(record: StoredResult, name: str) -> float | None:
    """A tau too slow or too fast to measure counts as its bound."""
    value = record.metrics.get(name)
    return record.metrics.get(f"{name}_bound") if value is None else value


def ranked(scores: Sequence[Score | None]) -> list[int]:
    """The scored points, best first: by the first objective, then by the next, and then the earliest."""
    known = {number: each for number, each in enumerate(scores) if each is not None}
    return sorted(known, key=known.__getitem__, reverse=True)


def front(scores: Sequence[Score | None]) -> list[int]:
    """The points that no other beats in one objective while matching them in the rest. The best is first."""
    kept: dict[int, Score] = {}
    for number in ranked(scores):
        mine = scores[number] or []
        if not any(other != mine and all(map(float.__ge__, other, mine)) for other in kept.values()):
            kept[number] = mine
    return list(kept)

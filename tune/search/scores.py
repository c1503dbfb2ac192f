"""A point's score, and which point wins. Both the search and its tables decide by these."""

import math
from collections.abc import Sequence

from tune.records.metrics import parse_objective
from tune.records.results import StoredResult
from tune.records.wording import valid_utf8

Score = list[float]
"""For each objective, the mean over all the seeds, negated if it is minimised: higher is better."""


def score(results: Sequence[StoredResult], maximize: Sequence[str]) -> Score | None:
    """Return a point's score, or None unless every seed is done and has every metric.

    The mean of the rest would be biased.
    """
    if any(result.status != "done" for result in results):
        return None
    columns = [[_objective_value(result, name) for result in results] for name in maximize]
    known = [[value for value in column if value is not None] for column in columns]
    return [math.fsum(column) / len(column) for column in known] if known == columns else None


def _objective_value(result: StoredResult, objective: str) -> float | None:
    """Return an objective's signed value.

    A tau too slow or too fast to measure counts as its bound. No migration changes what a search saw.
    """
    name, sign = parse_objective(valid_utf8(objective))
    metrics = {**result.metrics, **dict(result.revised)}
    value = metrics.get(name)
    if value is None and name == "val_tau":
        value = metrics.get("val_tau_bound")
    return None if value is None else sign * value


def ranked(scores: Sequence[Score | None]) -> list[int]:
    """Rank the scored points, best first: by the first objective, then the next, and then the earliest."""
    known = {number: values for number, values in enumerate(scores) if values is not None}
    return sorted(known, key=known.__getitem__, reverse=True)


def front(scores: Sequence[Score | None]) -> list[int]:
    """Return the points that no other beats in one objective while matching them in the rest.

    The best is first.
    """
    kept: dict[int, Score] = {}
    for number in ranked(scores):
        mine = scores[number] or []
        if not any(other != mine and all(map(float.__ge__, other, mine)) for other in kept.values()):
            kept[number] = mine
    return list(kept)


def promoted(scores: Sequence[Score | None], places: int) -> list[int]:
    """Return the points for the next rung: the Pareto front, then the front of the rest, and so on."""
    if all(len(values) == 1 for values in scores if values):
        return ranked(scores)[:places]
    left, taken = list(scores), list[int]()
    while len(taken) < places and (best := front(left)):
        taken += best
        for number in best:
            left[number] = None
    return taken[:places]

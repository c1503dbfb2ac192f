"""Groups the trials that failed or diverged by what went wrong."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from tune.records.results import StoredResult
from tune.records.status import Failure, Reason

MOST_REASONS = 10
"""For each status, so that failures and divergences cannot crowd each other out."""
MOST_TRIALS = 5


def failures(results: Iterable[StoredResult], names: Mapping[str, str]) -> list[Failure]:
    return [
        Failure(
            trial_id=result.trial_id, name=names[result.trial_id], status=result.status, error=result.error
        )
        for result in results
    ]


def reasons(results: Iterable[StoredResult], names: Mapping[str, str]) -> list[Reason]:
    """Group the results by their error: failures first, and then the commonest."""
    groups: dict[str, dict[str, list[StoredResult]]] = {"failed": {}, "diverged": {}}
    for result in results:
        groups[result.status].setdefault(_kind(result.error or ""), []).append(result)
    return [
        Reason(
            status=status,
            error=group[0].error,
            count=len(group),
            trials=failures(group[:MOST_TRIALS], names),
        )
        for status in ("failed", "diverged")
        for group in sorted(groups[status].values(), key=len, reverse=True)[:MOST_REASONS]
    ]


@lru_cache(maxsize=10_000)
def _kind(error: str) -> str:
    """Reduce an error to its kind, without sizes, steps and addresses. A line of code is none of these."""
    return re.sub(r"(\.py:\d+)|0x[0-9a-f]+|\d+", r"\1", error)

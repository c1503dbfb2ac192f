"""Stops a sweep whose first trials all fail alike, once a fair sample of it has had its chance."""

import re
from collections.abc import Iterable

from tune.execution.blame import without_place
from tune.records.jobs import Job
from tune.records.results import StoredResult

FEWEST = 5
"""Failures that it takes to stop."""

LARGEST_SAMPLE = 20


class FailFast:
    """The rule for stopping early.

    At the first failure it picks a sample: jobs with a setting or seed that has not been tried yet. The sweep
    stops when they and the trials then running have all failed in the same way.
    """

    def __init__(self) -> None:
        self.failures = 0
        self.error = ""
        self._possible = True
        self._awaited: set[str] = set()

    @property
    def due(self) -> bool:
        return self._possible and self.failures >= FEWEST and not self._awaited

    def rule_out(self) -> None:
        self._possible = False

    def ended(
        self, job: Job, result: StoredResult, running: Iterable[Job], queue: Iterable[Job]
    ) -> list[Job]:
        """Note a result. Return the jobs of the queue that should run next."""
        error = result.error or ""
        if result.status != "failed" or (self.failures and _kind(error) != _kind(self.error)):
            self.rule_out()
        if not self._possible:
            return []
        self.failures += 1
        self._awaited.discard(job.trial_id)
        if self.failures > 1:
            return []
        self.error, running = error, list(running)
        sample = _fair_sample([job, *running], queue)
        self._awaited = {other.trial_id for other in (*running, *sample)}
        return sample


def _kind(error: str) -> str:
    """Reduce an error to its kind, without sizes, steps, addresses and the user's line that met them."""
    return re.sub(r"0x[0-9a-f]+|\d+", "", without_place(error))


def _fair_sample(tried: list[Job], queue: Iterable[Job]) -> list[Job]:
    """Return jobs that bring something new; where too many do, the keys with the fewest values come first."""
    seed = tried[0].seed

    def traits(job: Job) -> list[tuple[str, str]]:
        # One other seed is enough to tell a general failure from one seed's.
        return [(key, str(value)) for key, value in (job.config.flat() | {"seed": job.seed == seed}).items()]

    seen = {trait for job in tried for trait in traits(job)}
    first: dict[str, dict[str, Job]] = {}
    for job in queue:
        for key, value in traits(job):
            if (key, value) not in seen:
                first.setdefault(key, {}).setdefault(value, job)
    sample = (job for jobs in sorted(first.values(), key=len) for job in jobs.values())
    return list(dict.fromkeys(sample))[:LARGEST_SAMPLE]

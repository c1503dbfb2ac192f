"""Which of a trial's stored results a sweep may use."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from seqml.config.keys import flatten
from seqml.runtime.revisions import has_other_weights, why_stale
from tune.records.jobs import Job
from tune.records.results import StoredResult
from tune.records.wording import show
from tune.storage.result_file import WEIGHTS, ResultFile
from tune.storage.trial_folder import TrialFolder

_IN_THE_FINGERPRINT = ("dataset", "domains", "unseen", "rotations")
"""The id holds the data's content in place of these."""


@dataclass
class LookupResult:
    result: StoredResult | None = None
    """A finished result that will do."""
    stale: list[str] = field(default_factory=list)
    """Why this code might give other numbers than that result."""
    fault: str | None = None
    """Why there is none, if a finished one was passed over for what is wrong with it."""
    failed: bool = False
    """Whether the trial has failed before."""
    lacks_weights: bool = False
    """Whether a result was passed over for that."""


@dataclass(frozen=True)
class Requirements:
    """What a sweep asks of every result that it uses."""

    fresh: str | None
    """The mark of its fresh run, whose own results alone will do."""
    weights: bool
    had_weights: bool
    """Whether its last run kept weights too. Those that have gone since were deleted on purpose."""


def look_up(
    folder: TrialFolder, job: Job, pin: str | None, needs: Requirements, *, accept_stale: bool
) -> LookupResult:
    """Find a stored result that the job may use.

    The pinned result comes first, then those of this code, and among them the latest.
    """
    results = list(_trusted(folder, pin, needs.fresh))
    lookup = LookupResult(failed=any(file.status == "failed" for file in results))
    finished = [
        (file, [*why_stale(file.provenance, job.config)]) for file in results if file.status != "failed"
    ]
    for file, stale in sorted(finished, key=lambda pair: (pair[0].checksum != pin, bool(pair[1]))):
        if stale and not accept_stale:
            continue
        deleted = needs.had_weights and file.checksum == pin and WEIGHTS in file.sizes
        if needs.weights and file.lacks_weights() and not deleted:
            lookup.lacks_weights = True
            fault: str | None = "its stored result has no weights, and this sweep keeps them"
        elif not (fault := _fault(file, job)):
            return LookupResult(file.summary, stale)
        lookup.fault = lookup.fault or fault
    if folder.latest_is_unreadable():
        lookup.fault = "its result.json is damaged"
    return lookup


def _trusted(folder: TrialFolder, pin: str | None, fresh: str | None) -> Iterator[ResultFile]:
    """Yield the results that a sweep may trust.

    What a fresh run has superseded serves only the sweeps that report it already.
    """
    distrusted = False
    for file in folder.results():
        mark = file.provenance.get("fresh")
        if fresh in (None, mark) and (not distrusted or file.checksum == pin):
            yield file
        if mark and file.status != "failed":
            distrusted = True


def _fault(file: ResultFile, job: Job) -> str | None:
    if difference := _other_setting(flatten(file.config) | {"seed": file.seed}, job):
        return f"its stored result has {difference}"
    if has_other_weights(file.provenance, job.config):
        return "the weights that its backbone loads have changed"
    return f"its stored {name} is damaged" if (name := file.damaged(thorough=True)) else None


def _other_setting(stored: Mapping[str, Any], job: Job) -> str | None:
    """Describe a stored setting that is not the job's.

    An id leaves defaults out, so it cannot show that one has changed. A new key's default is harmless.
    """
    for key, wanted in (job.config.flat() | {"seed": job.seed}).items():
        if (
            key not in (*_IN_THE_FINGERPRINT, *job.config.plugins.spellings)
            and stored.get(key, wanted) != wanted
        ):
            return f"{key}={show(stored[key])}, and not {show(wanted)}"
    return None

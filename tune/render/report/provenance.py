"""Where a sweep's results came from, and why some are missing."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tune.analysis.sweep_results import SweepResults
from tune.records.wording import count, printable
from tune.storage.result_file import ResultFile

MOST_LISTED = 20
OWN_CODE = "Hash of your code"


@dataclass(frozen=True)
class Failure:
    summary: str
    error: str
    trials: list[str]
    traceback: str | None


def failures(sweep: SweepResults) -> list[Failure]:
    """Group the trials that ended alike, the commonest first."""
    names = [cell.name for cell in sweep.cells for _ in range(sweep.sizes[cell.number])]
    alike = defaultdict(list)
    rows = sweep.trials[["trial_id", "seed", "status", sweep.error_column]].itertuples(index=False)
    for name, (trial_id, seed, status, error) in zip(names, rows, strict=True):
        if status in ("failed", "diverged"):
            alike[status, str(error)].append((trial_id, f"{name}, seed {seed}"))
    groups = []
    kinds = sorted(alike.items(), key=lambda item: -len(item[1]))
    for (status, error), trials in kinds[:MOST_LISTED]:
        lines = _listed([f"{trial_id}: {name}" for trial_id, name in trials])
        first = _file(sweep, trials[0][0])
        groups.append(
            Failure(
                f"{count(len(trials), 'trial')} {status}", error, lines, first.traceback if first else None
            )
        )
    if rest := sum(len(trials) for _, trials in kinds[MOST_LISTED:]):
        summary = f"{count(rest, 'more trial')} failed or diverged"
        groups.append(Failure(summary, "Their reasons are in trials.csv.", [], None))
    return groups


def recorded(sweep: SweepResults) -> dict[str, Counter[str]]:
    """Count, for each fact, how many of the finished trials recorded each value."""
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for name, entry in sweep.manifest.data.items():
        seen[printable(f"Split of {name}")][printable(entry.split)] = 1
    for trial_id in sweep.trials["trial_id"][sweep.trials["status"] == "done"].unique():
        file = _file(sweep, trial_id)
        for fact, value in _facts(file.provenance if file else {}).items():
            if value is not None:
                seen[printable(fact)][printable(str(value))] += 1
    return seen


def provenance(facts: Mapping[str, Counter[str]]) -> dict[str, list[str]]:
    """Return each fact's values, with counts where they differ."""
    return {
        fact: _listed(
            [
                f"{value} ({count(n, 'trial')})" if len(counts) > 1 else value
                for value, n in counts.most_common()
            ]
        )
        for fact, counts in facts.items()
    }


def _listed(lines: list[str]) -> list[str]:
    more = len(lines) - MOST_LISTED
    return [*lines[:MOST_LISTED], f"and {more:,} more"] if more > 0 else lines


def _file(sweep: SweepResults, trial_id: str) -> ResultFile | None:
    return sweep.store.trial(trial_id).result(sweep.manifest.results[trial_id])


def _facts(origin: dict[str, Any]) -> dict[str, Any]:
    versions = ", ".join(f"{name} {version}" for name, version in origin.get("versions", {}).items())
    plain = ("commit", "image", "platform", "processor", "device", "threads")
    return {
        "Versions": versions or None,
        "Hash of seqml's code": origin.get("code"),
        "Edits to seqml's code": origin.get("edits"),
        **{f"Revision of {part}": number for part, number in origin.get("revisions", {}).items()},
        OWN_CODE: origin.get("method_source"),
        **{key.capitalize(): origin.get(key) for key in plain},
        "Fast CPU paths": origin.get("fast_cpu"),
        "Fast GPU paths": origin.get("fast_gpu") or None,
        **{f"Fingerprint of {name}": digest for name, digest in origin.get("data", {}).items()},
    }

"""Where a sweep's results came from, and why some are missing."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from seqml.revisions import edits_in
from tune.analysis.sweep_results import SweepResults
from tune.records.wording import count, printable
from tune.storage.result_file import ResultFile

MOST_LISTED = 20


@dataclass(frozen=True)
class Failure:
    summary: str
    error: str
    trials: list[str]
    traceback: str | None


def failures(sweep: SweepResults) -> list[Failure]:
    """Trials that ended alike stand together, the commonest first."""
    names = [cell.name for cell in sweep.cells for _ in range(sweep.sizes[cell.number])]
    alike = defaultdict(list)
    for name, trial in zip(
        names, sweep.trials[["trial_id", "seed", "status", "error"]].itertuples(), strict=True
    ):
        if trial.status in ("failed", "diverged"):
            alike[trial.status, str(trial.error)].append((trial.trial_id, f"{name}, seed {trial.seed}"))
    found = []
    for (status, error), trials in sorted(alike.items(), key=lambda item: -len(item[1]))[:MOST_LISTED]:
        lines = [f"{trial_id}: {name}" for trial_id, name in trials[:MOST_LISTED]]
        first = _file(sweep, trials[0][0])
        found.append(
            Failure(
                f"{count(len(trials), 'trial')} {status}", error, lines, first.traceback if first else None
            )
        )
    return found


def provenance(sweep: SweepResults) -> dict[str, list[str]]:
    """For each fact, the values that the finished trials recorded, with counts where they differ."""
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for name, own in sweep.manifest.data.items():
        seen[printable(f"Split of {name}")][printable(own.split)] = 1
    for trial_id in sweep.trials["trial_id"][sweep.trials["status"] == "done"].unique():
        file = _file(sweep, trial_id)
        for fact, value in _facts(file.provenance if file else {}).items():
            if value is not None:
                seen[printable(fact)][printable(str(value))] += 1
    return {
        fact: [
            value + (f" ({count(n, 'trial')})" if len(own) > 1 else "")
            for value, n in own.most_common(MOST_LISTED)
        ]
        for fact, own in seen.items()
    }


def _file(sweep: SweepResults, trial_id: str) -> ResultFile | None:
    return sweep.store.trial(trial_id).result(sweep.manifest.results[trial_id])


def _facts(origin: dict[str, Any]) -> dict[str, Any]:
    versions = ", ".join(f"{name} {version}" for name, version in origin.get("versions", {}).items())
    plain = ("commit", "image", "platform", "processor", "device", "threads")
    return {
        "Versions": versions or None,
        "Hash of seqml's code": origin.get("code"),
        "Edits to seqml's code": edits_in(origin),
        **{f"Revision of {part}": number for part, number in origin.get("revisions", {}).items()},
        "Hash of your code": origin.get("method_source"),
        **{key.capitalize(): origin.get(key) for key in plain},
        "Fast GPU paths": origin.get("fast_gpu") or None,
        **{f"Fingerprint of {name}": digest for name, digest in origin.get("data", {}).items()},
    }

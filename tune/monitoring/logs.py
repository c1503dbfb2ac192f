"""What stored or running trials have printed, as `seqml logs` shows it."""

from collections.abc import Iterator

from seqml.errors import InputError
from tune.monitoring.status_reader import trial_names
from tune.records.excerpt import sanitize
from tune.records.manifest import check_trial_id
from tune.records.wording import count, printable
from tune.storage.store import Store
from tune.storage.trial_folder import TrialFolder


class NoTrial(InputError):
    """No trial has such an id."""


def trial_log(store: Store, given: str) -> str:
    """Return the log of the trial whose id is, or begins with, `given`. It need not have ended."""
    ids = sorted(path.name for path in store.trials.glob(f"{check_trial_id(given)}*"))
    if not ids:
        raise NoTrial(f"The store has no trial {given}.")
    if len(ids) > 1:
        raise InputError(f"{given} begins the ids of {count(len(ids), 'trial')}: {', '.join(ids[:5])}")
    return _log(store.trial(ids[0]))


def sweep_log(store: Store, name: str) -> Iterator[str]:
    """Yield each trial that has printed or failed, under a heading."""
    for trial_id, title in trial_names(store.manifest(name)).items():
        if text := _log(store.trial(trial_id)):
            yield f"==> {trial_id} {printable(title)} <==\n{text}"


def _log(folder: TrialFolder) -> str:
    """Return what it printed and, if its latest result is a failure, the error and the traceback."""
    parts = [folder.output()]
    if (result := next(folder.results(), None)) and result.status == "failed":
        parts += [f"[failed] {result.error}", result.traceback or ""]
    return sanitize("".join(part.removesuffix("\n") + "\n" for part in parts if part))

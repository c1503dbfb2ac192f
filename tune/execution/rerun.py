"""Computes a stored trial again, in this process, and compares the two. It writes nothing."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import seqml.data
from seqml.checks import check_data
from seqml.config import Config, DomainsConfig, resolve
from seqml.errors import InputError
from seqml.result import Result
from tune.records.wording import count
from tune.storage import files
from tune.storage.result_file import ResultFile, attachments
from tune.storage.store import Store

SHORTEST_ID = 4


@dataclass(frozen=True)
class Comparison:
    """Each difference is a line of text."""

    result: list[str]
    provenance: list[str]
    absent: list[str]
    """The stored files that could not be compared, as when a store was copied without its weights."""


def find(store: Store, given: str) -> ResultFile:
    """The stored result whose id is, or begins with, `given`."""
    if not re.fullmatch(rf"[0-9a-f]{{{SHORTEST_ID},16}}", given):
        raise InputError(
            f"{given!r:.40} is not a trial's id. Give the trial_id of a row of trials.csv, or its first "
            f"{SHORTEST_ID} or more characters."
        )
    found = sorted(path.parent.name for path in store.trials.glob(f"{given}*/result.json"))
    if not found:
        raise InputError(f"There is no result of a trial {given} in {store.trials}.")
    if len(found) > 1:
        raise InputError(f"{given} begins the ids of {count(len(found), 'trial')}: {', '.join(found[:5])}")
    stored = ResultFile.read(store.trials / found[0], found[0])
    if stored is None:
        raise InputError(f"The result in {store.trials / found[0]} is damaged. Run its sweep again.")
    return stored


def method_copy(store: Store, stored: ResultFile) -> Path | None:
    """The folder with the store's copy of the user's method that the trial ran."""
    folder = store.methods / str(stored.provenance.get("method_source"))
    return folder if folder.is_dir() else None


def stored_config(store: Store, stored: ResultFile, method_folder: Path | None) -> Config:
    """A user's method is never taken from the store unasked: the store may be somebody else's."""
    try:
        config = resolve(stored.config, method_folder)
    except InputError as error:
        copy = method_copy(store, stored)
        advice = f"\nTo run the store's copy of the method, add: --method-dir {copy}" if copy else ""
        raise InputError(f"{error}{advice}") from None
    if isinstance(config, DomainsConfig):  # in the order that it ran, whatever `joint` would now sort by
        return config.model_copy(update={"domains": tuple(stored.config["domains"])})
    return config


def recompute(
    config: Config,
    stored: ResultFile,
    data: Path | None,
    device: str | None,
    threads: int | None,
    progress: Callable[[float], None],
) -> Result:
    """On the stored trial's kind of device and number of threads, unless others are given."""
    datasets = {name: seqml.data.load(name, config.image_size, data) for name in config.datasets}
    check_data(config, datasets)

    from seqml.trial import run_trial

    origin = stored.provenance
    return run_trial(
        config,
        stored.seed,
        datasets,
        device=device or ("cpu" if origin.get("device") == "cpu" else None),
        threads=threads or origin.get("threads", 1),
        progress=progress,
    )


def compare(stored: ResultFile, result: Result) -> Comparison:
    """Bit for bit, in everything but the time taken."""
    outcome = {"status": result.status, "error": result.error}
    differences = list(_differences({key: getattr(stored, key) for key in outcome}, outcome))
    absent = []
    if stored.status == result.status:
        # The first release fitted tau by another solver. The curves that it was fitted to are compared.
        figures = [key for key in stored.metrics if stored.sha256 is not None or "tau" not in key]
        differences += _differences(
            {key: stored.metrics[key] for key in figures}, {key: result.metrics.get(key) for key in figures}
        )
        for name, content in attachments(result).items():
            if (old := files.read_bytes(stored.folder / name)) is None:
                absent.append(name)
            elif old != content:
                differences.append(f"{name} differs")
    origin = dict(stored.provenance)
    breaks = origin.pop("resumed", [])
    provenance = list(_differences(origin, {key: result.provenance.get(key) for key in origin}))
    for part in breaks:
        then = {key: value for key, value in part.items() if key != "at"}
        lines = _differences(then, {key: result.provenance.get(key) for key in then})
        provenance += [f"up to its break at {part['at']:.0%}, {line}" for line in lines]
    return Comparison(differences, provenance, absent)


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key in {**old, **new}:
        was, now = old.get(key), new.get(key)
        if isinstance(was, dict) and isinstance(now, dict):
            yield from _differences(was, now, f"{prefix}{key}.")
        elif json.dumps(was) != json.dumps(now):  # as stored: a NaN equals itself, and a tuple its list
            yield f"{prefix}{key}: was {'none' if was is None else was}, now {'none' if now is None else now}"

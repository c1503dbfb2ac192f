"""Computes a stored trial again, in this process, and compares the two. It writes nothing."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, deserialize

from seqml.errors import InputError
from seqml.protocols.staged import ProtocolConfig
from seqml.runtime.loaded import with_loaded
from seqml.runtime.result import Result
from tune.storage.result_file import WEIGHTS, ResultFile, attachments


@dataclass(frozen=True)
class Comparison:
    """The differences between two results, each as a line of text."""

    result: list[str]
    provenance: list[str]
    absent: list[str]
    """The stored files that could not be compared, as when a store was copied without its weights."""


def recompute(
    config: ProtocolConfig,
    stored: ResultFile,
    data: Path | None,
    device: str | None,
    threads: int | None,
    progress: Callable[[float], None],
) -> Result:
    """Run the trial again, by default on the stored trial's kind of device and number of threads."""
    datasets = {name: config.load_dataset(name, data) for name in config.datasets}
    config.fitted(datasets)  # to refuse data that cannot supply it

    from seqml.runtime.trial import run_trial

    origin = stored.provenance
    return run_trial(
        with_loaded(config, {}),
        stored.seed,
        datasets,
        device=device or ("cpu" if origin.get("device") == "cpu" else None),
        threads=threads or origin.get("threads", 1),
        progress=progress,
    )


def compare(stored: ResultFile, result: Result) -> Comparison:
    """Compare the results bit for bit, in everything but the time taken."""
    outcome = {"status": result.status, "error": result.error}
    differences = list(_differences({key: getattr(stored, key) for key in outcome}, outcome))
    absent: list[str] = []
    if stored.status == result.status:
        # A revised metric comes from the scores, which are compared.
        metrics = {key: value for key, value in stored.metrics.items() if key not in stored.revised}
        differences += _differences(metrics, {key: result.metrics.get(key) for key in metrics})
        for name, content in attachments(result).items():
            try:
                old = stored.attachment(name)
            except InputError:
                old = b""  # it is damaged
            if old is None:
                absent.append(name)
            elif old != content and not (name == WEIGHTS and _comes_again(old, result)):
                differences.append(f"{name} differs")
    origin = {
        key: value for key, value in stored.provenance.items() if key not in ("stages", "reused", "fresh")
    }
    breaks = origin.pop("resumed", [])
    provenance = list(_differences(origin, {key: result.provenance.get(key) for key in origin}))
    for part in breaks:
        then = {key: value for key, value in part.items() if key != "at"}
        lines = _differences(then, {key: result.provenance.get(key) for key in then})
        provenance += [f"up to its break at {part['at']:.0%}, {line}" for line in lines]
    return Comparison(differences, provenance, absent)


def _comes_again(weights: bytes, result: Result) -> bool:
    """Return whether the result has each of these tensors. Of a method's own, it need not keep all."""
    with suppress(SafetensorError):
        files = filter(None, [result.weights, result.frozen_weights])
        now = {name: tensor for file in files for name, tensor in deserialize(file)}
        kept = [
            (name, x) for name, x in deserialize(weights) if name in now or not name.startswith("method.")
        ]
        return all(now.get(name) == tensor for name, tensor in kept)
    return False


def _differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key in {**old, **new}:
        was, now = old.get(key), new.get(key)
        if isinstance(was, dict) and isinstance(now, dict):
            yield from _differences(was, now, f"{prefix}{key}.")
        elif json.dumps(was) != json.dumps(now):  # as stored: a NaN equals itself, and a tuple its list
            yield f"{prefix}{key}: was {'none' if was is None else was}, now {'none' if now is None else now}"

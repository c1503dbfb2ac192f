"""A trial's result.json."""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from seqml.errors import InputError
from seqml.protocols.metrics import Decay, fit_decay, of_split
from tune.storage import files
from tune.storage.migrations.checksums import InferredChecksums
from tune.storage.migrations.provenance import migrate_provenance

Record = dict[str, Any]

COSTS = ("cost.compute", "cost.parameters", "cost.memory")


def migrate_result(written: Record, folder: Path) -> Record:
    """Migrate a result whose other files lie in `folder`."""
    record = written | {
        "provenance": migrate_provenance(written["provenance"], written["config"]),
        "metrics": {**written["metrics"]},
    }
    _drop_unknown_costs(record)
    _drop_fits_to_no_decay(record)
    if "sha256" not in written:
        record.setdefault("checksum", files.checksum(written))
        record["sha256"] = InferredChecksums(written, folder)
        _fit_again(record)
    if record["status"] == "done" and "worst_acc" not in record["metrics"]:
        _add_further_metrics(record, folder)
    return record


def _mean_curves(record: Record) -> dict[str, list[float]]:
    """Return them by the prefix of their metrics."""
    return {prefix: curve for prefix in ("", "val_") if (curve := record.get(f"{prefix}mean_curve"))}


def _drop_unknown_costs(record: Record) -> None:
    """Drop the empty costs of a trial that went on from a checkpoint without any."""
    for name in COSTS:
        if record["metrics"].get(name, 0) is None:
            del record["metrics"][name]


def _drop_fits_to_no_decay(record: Record) -> None:
    """Drop a tau that release 0.1.0 fitted to a curve that rises."""
    for prefix, curve in _mean_curves(record).items():
        stored = Decay.of(record["metrics"], prefix)
        if (checked := stored.checked(curve)) != stored:
            record["metrics"] |= checked.figures(prefix)


def _fit_again(record: Record) -> None:
    """Replace a tau that the first release's solver got wrong. One that it got right keeps its digits."""
    record["revised"] = {}
    for prefix, curve in _mean_curves(record).items():
        stored = Decay.of(record["metrics"], prefix).figures(prefix)
        fitted = fit_decay(curve, record["config"]["ways"]).figures(prefix)
        record["revised"] |= stored
        old, new = np.array([[*stored.values()], [*fitted.values()]], float)
        if not np.allclose(old, new, rtol=1e-3, atol=1e-3, equal_nan=True):
            record["metrics"] |= fitted


def _add_further_metrics(record: Record, folder: Path) -> None:
    """Compute forgetting, the worst accuracy and each domain's from scores.json, if that is whole."""
    if record["config"].get("protocol") not in ("tasks", "domains"):
        return
    with suppress(InputError):
        scores = files.read_bytes(folder / "scores.json")
        if scores and files.digest("scores.json", scores) == record["sha256"].get("scores.json"):
            metrics_of = partial(of_split, json.loads(scores), domains=record["config"].get("domains", ()))
            validation = {f"val_{name}": value for name, value in metrics_of("val").items()}
            record["metrics"] = metrics_of("test") | validation | record["metrics"]

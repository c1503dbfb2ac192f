"""The page of one trial: its settings, curves, matrix, output and error."""

import json
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from fastapi import APIRouter, Response

from seqml.errors import InputError
from seqml.runtime.curve_points import points
from tune.monitoring.status_reader import trial_names, version
from tune.monitoring.tensorboard import logged_points
from tune.records.excerpt import sanitize
from tune.records.manifest import Manifest
from tune.records.metrics import metrics_among
from tune.records.results import IF_MISSING
from tune.records.wording import printable, show
from tune.service.browser import page
from tune.service.charts import charts
from tune.service.state import TheService
from tune.service.submissions import Missing
from tune.storage.cancelled import cancelled_cells, mark_cancelled
from tune.storage.result_file import Attachment, ResultFile
from tune.storage.store import Store
from tune.storage.sweep_folder import JOURNAL, MANIFEST
from tune.storage.versions import find_version

MOST_CHARTS, MOST_STAGES = 24, 30

router = APIRouter(include_in_schema=False)


@dataclass(frozen=True)
class Matrix:
    columns: list[str]
    rows: list[tuple[str, list[float | None]]]
    stride: int
    """Of a long sequence, only every so many tasks are shown."""


@router.get("/sweeps/{name}/trials/{trial_id}")
def trial(service: TheService, name: str, trial_id: str) -> Response:
    status, store = service.submissions.status(name), service.submissions.store
    folder = service.submissions.version(name).folder
    versions = version(folder.path / MANIFEST), version(folder.path / JOURNAL)
    manifest, names = _manifest(str(store.root), name, versions) if versions[0] else (None, {})
    if manifest is None or trial_id not in names:
        raise Missing(f"The sweep {name!r} has no trial {trial_id!r:.40}.")
    number, cell, entry = next(
        (number, cell, entry)
        for number, cell in enumerate(manifest.cells)
        for entry in cell.trials
        if entry.trial_id == trial_id
    )
    settings = cell.settings_of(entry)
    running = next((active for active in status.running if active.trial_id == trial_id), None)
    pin = None if running else manifest.results.get(trial_id)
    result = store.trial(trial_id).result(pin) if pin else None
    faults = [f"Its result is missing or damaged: {IF_MISSING}."] if pin and not result else []
    curves, scores = (_attachment(result, file, faults) for file in ("curves.json", "scores.json"))
    drawn = charts(list(points(curves)) or logged_points(folder, trial_id))
    metrics = result.summary.with_domain_names(settings.get("domains", ())).metrics if result else {}
    stored = {trial_id: store.trial(trial_id).reported(pin)}
    waiting = mark_cancelled(stored, manifest, cancelled_cells(folder))[trial_id].status
    return page(
        "trial",
        status=status,
        trial_id=trial_id,
        title=names[trial_id],
        cell=number,
        state="running" if running else result.status if result else waiting,
        running=running,
        result=result,
        faults=faults,
        metrics=[
            (metric.heading, f"{value:z{metric.form}}")
            for metric in metrics_among(metrics, cell.metrics)
            if (value := metrics.get(metric.name)) is not None
        ],
        charts=drawn[:MOST_CHARTS],
        undrawn=len(drawn[MOST_CHARTS:]),
        expects_matrix=cell.metrics is None,
        matrix=_matrix(scores["matrix"], settings) if scores.get("matrix") else None,
        settings={key: printable(show(value)) for key, value in settings.items() if value is not None}
        | {"seed": entry.seed},
        varied=manifest.varied,
        output=sanitize(store.trial(trial_id).output()),
    )


@lru_cache(maxsize=2)
def _manifest(out: str, name: str, _versions: object) -> tuple[Manifest, dict[str, str]]:
    manifest = find_version(Store(out), name).manifest()
    return manifest, trial_names(manifest)


def _attachment(result: ResultFile | None, name: Attachment, faults: list[str]) -> dict[str, Any]:
    """Read a result's attachment. A damaged file adds to `faults`, and hides nothing else."""
    try:
        content: dict[str, Any] = json.loads((result and result.attachment(name)) or "{}")
    except InputError as error:
        faults.append(str(error))
        return {}
    return content


def _matrix(matrix: list[list[float | None]], settings: dict[str, Any]) -> Matrix:
    size, domains = len(matrix[-1]), settings.get("domains")
    names = [printable(domain) for domain in domains] if domains else [str(n + 1) for n in range(size)]
    every = settings.get("score_every", 1) if size > MOST_STAGES else 1
    stride = every * math.ceil(size / MOST_STAGES / every)
    kept = sorted({0, *range(every - 1, size, stride), size - 1})
    stages = [(names[n], matrix[n]) for n in kept] if len(matrix) == size else [("all", matrix[-1])]
    rows = [(name, [row[n] for n in kept if n < len(row)]) for name, row in stages]
    return Matrix([names[n] for n in kept], rows, stride)

"""A trial as the trainable of a user's own `ray.tune.Tuner`."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray.tune

import seqml
from seqml.errors import Diverged


def make_trainable(data: Any) -> Any:
    """Wrap the trial for Tune. Ray's object store carries `data`, which may hold whole data sets."""
    data = data or os.environ.get("SEQML_DATA")
    return ray.tune.with_parameters(seqml_trial, data=data, folder=Path.cwd())


def seqml_trial(settings: dict[str, Any], data: Any, folder: Path) -> None:
    with suppress(OSError):  # Another node may lack it.
        os.chdir(folder)  # Tune moves to a folder of its own, where the user's modules and paths are not.
    resources = ray.tune.get_context().get_trial_resources().required_resources
    result = seqml.train(
        settings,
        data,
        device="cuda" if resources.get("GPU") else "cpu",
        threads=max(1, int(resources.get("CPU", 1))),
        validated=lambda so_far: _report(so_far, {}),
    )
    if result.status == "diverged":
        raise Diverged(result.error)
    _report(result.metrics, result.metrics)


def _report(so_far: Mapping[str, float | None], final: Mapping[str, float | None]) -> None:
    """Report the metrics, named so that nobody takes a test value, or a stopped trial's, for a score.

    Every report has these names, since Tune's CSV file keeps those of the first. Schedulers cannot take None.
    """
    named, others = {}, dict(final)
    for name in (name.removeprefix("val_") for name in so_far if name.startswith("val_")):
        named[f"val_{name}_so_far"] = so_far[f"val_{name}"]
        named[f"val_{name}"] = others.pop(f"val_{name}", None)
        named[f"test_{name}"] = others.pop(name, None)
    ray.tune.report({name: math.nan if x is None else x for name, x in (others | named).items()})

"""`seqml.train`."""

import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from seqml import torch_flags
from seqml.config.fields import Settings, validate
from seqml.errors import DataWarning, InputError
from seqml.protocols.resolving import resolve
from seqml.runtime.result import Result
from seqml.runtime.trial import run_trial


class _Arguments(Settings):
    seed: Annotated[int, Field(ge=0, lt=2**128)]
    threads: Annotated[int, Field(ge=1, le=4096)]


def train(
    settings: Mapping[str, Any],
    data: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    device: str | None = None,
    threads: int = 1,
    progress: Callable[[float], None] | None = None,
    validated: Callable[[dict[str, float | None]], None] | None = None,
) -> Result:
    """Run one trial in this process, without Ray, and store nothing.

    `settings` holds trial keys and `seed` (0). `data` is the folder in which data sets are looked up
    (`SEQML_DATA`). `device` is "cpu" or "cuda"; by default a GPU is used if there is one. On CPU the result
    has the same bits as in a sweep whose trials get `threads` CPUs. `progress` is called with the share of
    the work done, and `validated` with the validation figures so far, after each domain but the last.
    """
    if not isinstance(settings, Mapping):
        raise InputError(f"settings: should be a mapping of trial keys; got {settings!r:.80}")
    arguments = validate(_Arguments, {"seed": settings.get("seed", 0), "threads": threads})
    with torch_flags.kept():  # A user's module may flip torch's switches on import, before the trial.
        config = resolve({key: value for key, value in settings.items() if key != "seed"})
        data = data or os.environ.get("SEQML_DATA") or None
        root = Path(data).expanduser() if isinstance(data, str | os.PathLike) else data
        datasets = {name: config.load_dataset(name, root) for name in config.datasets}
        config = config.fitted(datasets)
        for name, dataset in datasets.items():
            for caution in dataset.cautions():
                warnings.warn(f"{name}: {caution}", DataWarning, stacklevel=2)
        return run_trial(
            config,
            arguments.seed,
            datasets,
            device=device,
            threads=arguments.threads,
            progress=progress,
            validated=validated,
        )

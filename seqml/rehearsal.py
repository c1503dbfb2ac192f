"""A trial's first training step and one pass of its scoring, so that a misfit is refused in the plan."""

import io
import warnings
from collections.abc import Mapping
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch

from seqml.config import Config
from seqml.data.dataset import Dataset, Split
from seqml.errors import InputError
from seqml.protocols.run import Diverged
from seqml.registry import BUILT_IN, blamed
from seqml.torch_flags import torch_settings
from seqml.trial import apart, start

SCORING = {"eval_tasks": 1, "eval_runs": 1, "eval_length": 1}
EPISODES = {"ways": 2, "shots": 2, "queries": 1, "eval_ways": 2, "eval_shots": 2, "eval_queries": 1}
SMALL = SCORING | EPISODES | {"meta_batch": 2, "length": 1, "inner_steps": 1}
"""A step of a dozen images, which the machine that plans can take whatever the network."""


def rehearse(config: Config, datasets: Mapping[str, Dataset]) -> None:
    """Raise InputError if it fails. A user's code may need the real sizes, so it gets a second try."""
    try:
        _run(_capped(config, SMALL), {name: _noise(dataset) for name, dataset in datasets.items()})
    except InputError:
        if not config.code:
            raise
        _run(_capped(config, SCORING), datasets)


def _run(config: Config, datasets: Mapping[str, Dataset]) -> None:
    device, unseen = torch.device("cpu"), io.StringIO()
    suspects = [key for key in BUILT_IN if key in config.supplied.sources] or ["backbone"]
    with (
        warnings.catch_warnings(action="ignore"),
        patch("sys.stdin", io.StringIO()),  # A breakpoint must not wait at a prompt that nobody sees.
        redirect_stdout(unseen),
        redirect_stderr(unseen),
        blamed(f"{', '.join(suspects)}: trying a training step and a scoring pass failed", config.code),
        apart(config, 0, device) as config,
        torch_settings(torch.get_num_threads(), tf32=False),
        suppress(Diverged),
    ):
        try:
            start(config, 0, datasets, device).rehearse()
        except (AssertionError, RuntimeError) as error:
            # Code that asks for a GPU by name may still run on a worker.
            if not (torch.backends.cuda.is_built() and "cuda" in str(error).lower()):
                raise


def _capped(config: Config, limits: Mapping[str, int]) -> Config:
    flat = config.flat()
    return config.of(
        flat | {key: min(flat[key], limits[key]) for key in flat.keys() & limits}, config.supplied
    )


def _noise(dataset: Dataset) -> Dataset:
    """Return just enough random images for one small episode, in the data set's shape."""
    classes, each = SMALL["ways"], SMALL["shots"] + SMALL["queries"]
    shape = classes * each, *dataset.splits["test"].images.shape[1:]
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    split = Split(pixels, (each,) * classes, tuple(map(str, range(classes))))
    return replace(dataset, splits=dict.fromkeys(dataset.splits, split))

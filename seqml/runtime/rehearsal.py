"""A trial's first training step and one pass of its scoring, so that a misfit is refused in the plan."""

import io
import warnings
from collections.abc import Mapping
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch

from seqml.data.dataset import Dataset, Split
from seqml.errors import InputError
from seqml.oldconfig import Config
from seqml.plugins.registry import BUILT_IN, blamed
from seqml.protocols.run import Diverged
from seqml.runtime.probe import SCORING, SMALL, capped
from seqml.runtime.trial import apart, start
from seqml.torch_flags import torch_settings


def rehearse(config: Config, datasets: Mapping[str, Dataset]) -> None:
    """Raise InputError if it fails at a small size and, where users' code sees episodes, at the real one."""
    try:
        noise = {name: _noise(dataset) for name, dataset in datasets.items()}
        _run(config.of(capped(config, SMALL), config.supplied), noise)
    except InputError:
        if config.supplied.sources.keys() <= {"backbone"}:
            raise
        _run(config.of(capped(config, SCORING), config.supplied), datasets)


def _run(config: Config, datasets: Mapping[str, Dataset]) -> None:
    device, unseen = torch.device("cpu"), io.StringIO()
    suspects = [key for key in BUILT_IN if key in config.supplied.sources] or ["backbone"]
    with (
        warnings.catch_warnings(action="ignore"),
        patch("sys.stdin", io.StringIO()),  # A breakpoint must not wait at a prompt that nobody sees.
        patch.dict("os.environ", SEQML_REHEARSAL="1"),
        redirect_stdout(unseen),
        redirect_stderr(unseen),
        blamed(f"{', '.join(suspects)}: trying a training step and a scoring pass failed", config.code),
        apart(config, 0, device) as config,
        torch_settings(torch.get_num_threads(), tf32=False),
        suppress(Diverged),
    ):
        try:
            start(config, 0, datasets, device).rehearse()
        except (AssertionError, RuntimeError, OSError) as error:
            # A worker may have the file or the GPU that this machine lacks.
            if not (isinstance(error, OSError) or "cuda" in str(error).lower()):
                raise


def _noise(dataset: Dataset) -> Dataset:
    """Return just enough random images for one small episode, in the data set's shape."""
    classes, each = SMALL["ways"], SMALL["shots"] + SMALL["queries"]
    shape = classes * each, *dataset.splits["test"].images.shape[1:]
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    split = Split(pixels, (each,) * classes, tuple(map(str, range(classes))))
    return replace(dataset, splits=dict.fromkeys(dataset.splits, split))

"""A sweep's trials, checked against their data."""

import os
from dataclasses import dataclass
from typing import Any

import seqml.data
from seqml.checks import check_data
from seqml.data.dataset import Dataset
from seqml.errors import InputError
from seqml.identity import trial_id
from tune.cells import Cell, expand, in_cell
from tune.jobs import Job
from tune.sweepfile import SweepFile


@dataclass(frozen=True)
class Plan:
    file: SweepFile
    cells: list[Cell]
    varied: list[str]
    """The keys that get a column in the tables."""
    trials: list[list[Job]]
    """For each cell, a job per seed. Empty for a cell whose data is among `downloads`."""
    downloads: list[str]
    """What a plan made without downloading still lacks."""

    def jobs(self) -> list[Job]:
        """Each distinct trial once. Seed by seed, so that a sweep cut short has something on every cell."""
        by_seed = zip(*filter(None, self.trials), strict=True)
        return list({job.trial_id: job for jobs in by_seed for job in jobs}.values())

    def manifest(self) -> dict[str, Any]:
        """All that tables need to know of the sweep."""
        cells = [
            {
                "variants": cell.variants,
                "axes": list(cell.axes),
                "settings": cell.config.flat(),
                "trials": [{"seed": job.seed, "trial_id": job.trial_id} for job in jobs],
            }
            for cell, jobs in zip(self.cells, self.trials, strict=True)
        ]
        return {"name": self.file.name, "varied": self.varied, "baseline": self.file.baseline, "cells": cells}


def make_plan(file: SweepFile, data: Any, *, download: bool = True) -> Plan:
    """Check every cell. Whatever can be checked without a download is checked before one starts."""
    data = os.environ.get("SEQML_DATA") if data is None else data
    cells, varied = expand(file)
    names = dict.fromkeys(name for cell in cells for name in cell.config.datasets)
    pending = {name: line for name in names if (line := seqml.data.pending_download(name, data))}
    loaded: dict[tuple[str, int], Dataset] = {}

    def jobs(cell: Cell) -> list[Job]:
        config, datasets = cell.config, {}
        for name in config.datasets:
            if (name, config.image_size) not in loaded:
                loaded[name, config.image_size] = seqml.data.load(name, config.image_size, data)
            datasets[name] = loaded[name, config.image_size]
        try:
            check_data(config, datasets)
        except InputError as error:
            raise in_cell(str(cell), error) from None
        return [Job(trial_id(config, seed, datasets), config, seed, datasets) for seed in file.seeds]

    trials = [jobs(cell) if pending.keys().isdisjoint(cell.config.datasets) else [] for cell in cells]
    if not download:
        return Plan(file, cells, varied, trials, list(pending.values()))
    return Plan(
        file, cells, varied, [known or jobs(cell) for cell, known in zip(cells, trials, strict=True)], []
    )

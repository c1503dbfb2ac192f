"""A sweep's trials, checked against their data."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import seqml.data
from seqml.data.dataset import Dataset
from seqml.data.sources.synthetic import SYNTHETIC
from seqml.errors import InputError
from seqml.extras import require
from seqml.protocols.staged import ProtocolConfig
from seqml.runtime.identity import trial_id
from seqml.runtime.loaded import Loaded, with_loaded
from seqml.runtime.rehearsal import check_parts
from tune.planning.cells import Cell, expand
from tune.planning.comparisons import plan_comparisons
from tune.planning.groups import group_cells
from tune.planning.metrics import UNREHEARSED
from tune.records.jobs import Job
from tune.records.manifest import DataEntry, PrimaryEntry
from tune.records.metrics import check_no_clash, metrics_among
from tune.spec.sweep_file import SweepFile


class JobMaker:
    """A maker of jobs that loads each data set once, and finds once what each backbone loads."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.loaded: dict[tuple[str, int], Dataset] = {}
        self._backbones: dict[str, Loaded] = {}

    def load(self, config: ProtocolConfig) -> dict[str, Dataset]:
        size = getattr(config, "image_size", 0)
        for name in config.datasets:
            if (name, size) not in self.loaded:
                self.loaded[name, size] = config.load_dataset(name, self.data)
        return {name: self.loaded[name, size] for name in config.datasets}

    def __call__(self, config: ProtocolConfig, seeds: Sequence[int]) -> list[Job]:
        datasets = self.load(config)
        config = with_loaded(config.fitted(datasets), self._backbones)
        return [Job(trial_id(config, seed, datasets), config, seed, datasets) for seed in seeds]


@dataclass(frozen=True)
class Plan:
    file: SweepFile
    cells: list[Cell]
    varied: list[str]
    """The keys that get a column in the tables."""
    trials: list[list[Job]]
    """For each cell, a job per seed. Empty for a cell that is searched, or lacks its data."""
    absent: dict[str, str]
    """The data sets that a plan made without downloading still lacks, and a line on each."""
    make_jobs: JobMaker
    primary: list[PrimaryEntry]

    @property
    def downloads(self) -> list[str]:
        return list(self.absent.values())

    def data(self) -> dict[str, DataEntry]:
        """Describe the data sets that are not generated."""
        loaded = [item for item in self.make_jobs.loaded.items() if item[0][0] not in SYNTHETIC]
        return {
            name: DataEntry(split=dataset.describe_split(), cautions=dataset.cautions())
            for (name, _), dataset in loaded
        }

    def has_data(self, cell: Cell) -> bool:
        """Return whether all the cells of its group have their data."""
        needed = (name for number in cell.group for name in self.cells[number].datasets())
        return not self.absent or self.absent.keys().isdisjoint(needed)

    def fixed(self) -> Iterator[tuple[Job, Cell]]:
        """Yield the trials outside searches.

        Seed by seed, so that a sweep cut short has some of every cell.
        """
        for jobs in itertools.zip_longest(*self.trials):
            yield from ((job, cell) for job, cell in zip(jobs, self.cells, strict=True) if job)


def _check_validation(
    config: ProtocolConfig, datasets: Mapping[str, Dataset], objectives: Sequence[str]
) -> None:
    """Refuse a search whose objectives would be taken on a data set without validation classes."""
    on_unseen = any(objective.endswith("val_unseen_acc") for objective in objectives)
    for name, dataset in datasets.items():
        if not dataset.validates and (on_unseen or name not in getattr(config, "unseen", ())):
            raise InputError(f"search: {name} has no validation classes, and a search sees no others.")


def make_plan(file: SweepFile, data: Any, *, download: bool = True) -> Plan:
    """Check every cell. Whatever can be checked without a download is checked before one starts."""
    data = os.environ.get("SEQML_DATA") if data is None else data
    with file.origin.locating():
        for tracker in file.log_to:
            require(tracker, f"log_to: {tracker}", tracker)
    cells, varied = expand(file)
    group_cells(file, cells, varied)
    absent = {}
    for name, user in {name: cell for cell in cells for name in cell.datasets()}.items():
        try:
            if line := seqml.data.pending_download(name, data):
                absent[name] = line
        except InputError as error:
            raise user.blame(error, file, named=False) from None
    make_jobs = JobMaker(data)

    def check(cell: Cell) -> list[Job]:
        jobs = []
        for number, config in enumerate(cell.probes):
            try:
                datasets = make_jobs.load(config)
            except InputError as error:  # a fault in the data itself is not the cell's
                raise cell.blame(error, file, named=False) from None
            try:
                cell.probes[number] = config.fitted(datasets)
                if cell.search:
                    _check_validation(config, datasets, cell.search.maximize)
                jobs = make_jobs(config, () if cell.search else cell.seeds)
                check_parts(cell.probes[number], datasets)
                if cell.search and not cell.search.maximize:
                    raise InputError(f"search.maximize: name the objective, as val_METRIC. {UNREHEARSED}")
            except InputError as error:
                raise cell.blame(error, file) from None
        return jobs

    trials = [check(cell) if absent.keys().isdisjoint(cell.datasets()) else None for cell in cells]
    primary = plan_comparisons(file, cells, varied)
    for cell in {cell.config.protocol: cell for cell in cells}.values():
        check_no_clash(metrics_among((), cell.stated), varied)
    if download:
        trials = [check(cell) if jobs is None else jobs for cell, jobs in zip(cells, trials, strict=True)]
    return Plan(
        file, cells, varied, [jobs or [] for jobs in trials], {} if download else absent, make_jobs, primary
    )
